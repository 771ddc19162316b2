"""Finds the libraries that the core loads at first use."""

from pathlib import Path


def locate(name: str) -> str:
    """The path of a library such as "nvrtc"."""
    if name == "openblas":
        import scipy_openblas32 as blas

        return str(Path(blas.get_lib_dir(), blas.get_library(fullname=True)))

    from cuda import pathfinder

    path = pathfinder.load_nvidia_dynamic_lib(name).abs_path
    if path is None:
        raise FileNotFoundError("install the CUDA Toolkit, or set CUDA_HOME to its folder")
    return str(path)
