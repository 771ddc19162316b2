"""Users' own kernels and gradient rules."""
