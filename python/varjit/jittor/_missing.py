"""The parts of Jittor that the layer leaves out, and what to use for each."""

_INSTEAD = {
    "models attention": "build it of the layers in jt.nn",
    "dataset transform": "prepare batches with NumPy and pass them to jt.array",
    "compile_custom_op compile_custom_ops candidate": "write the kernel with varjit.code",
    "profiler profile_scope": "use varjit.profile",
    "log_capture_scope dump_all_graphs": "see varjit.explain",
    "liveness_info display_memory_info": "see varjit.stats",
}
_BY_NAME = {name: advice for names, advice in _INSTEAD.items() for name in names.split()}


def left_out(what: str, advice: str) -> NotImplementedError:
    return NotImplementedError(f"{what} is not part of varjit.jittor; {advice}")


def missing_name(name: str) -> Exception:
    # `from varjit.jittor import models` would drop the message of an AttributeError.
    if name in _BY_NAME:
        return left_out(f"jt.{name}", _BY_NAME[name])
    return unknown("varjit.jittor", name)


def unknown(owner: str, name: str) -> AttributeError:
    return AttributeError(
        f"{owner} has no {name!r}. For one of varjit's own functions f, write "
        "jt.from_varjit(f(x.to_varjit()))"
    )
