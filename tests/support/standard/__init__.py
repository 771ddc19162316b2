"""Comparing varjit with array-api-strict, the reference namespace of the array API standard."""
