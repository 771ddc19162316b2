"""`jt.compiler.has_cuda`."""

import varjit as vj


def __getattr__(name: str) -> bool:
    if name == "has_cuda":
        return vj.has_cuda()
    raise AttributeError(f"varjit.jittor.compiler has only has_cuda, got {name!r}")
