"""Transforms and loops."""
