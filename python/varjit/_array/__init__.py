"""The array functions that are written in Python, over the core's ops."""
