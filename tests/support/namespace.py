"""The public functions that take arrays."""

import inspect

import varjit as vj


def functions():
    found = {f: name for name, f in vars(vj).items() if inspect.isroutine(f) and name[0] != "_"}
    acting = {"eval", "synchronize", "release_memory", "jit", "save", "load", "explain"}
    return {name: f for f, name in found.items() if name not in acting}
