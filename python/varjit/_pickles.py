"""Opens pickles that name a class or function by the module that it had in release 0.1.0.

The result of `topk` is such a class, and a user's Module may hold such a function.
"""

import sys

# By the package that each is in now, where it has no underscore.
_MOVED = {
    "_array": "conversion creation descriptive dtypes manipulation meta_ops products searching "
    "statistics",
    "_autodiff": "gradcheck",
    "_custom": "code function",
    "_debug": "graph",
    "_io": "checkpoint",
}


def install() -> None:
    for package, names in _MOVED.items():
        for name in names.split():
            sys.modules[f"varjit._{name}"] = sys.modules[f"varjit.{package}.{name}"]
