"""Gradient transforms, and the check of a gradient."""
