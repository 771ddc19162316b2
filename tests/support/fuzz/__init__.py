"""Random programs, and a model in NumPy that bounds what they may compute. See test_fuzz.py."""
