"""Entropic optimal transport: Sinkhorn's iteration, and the gradient of its fixed point."""
