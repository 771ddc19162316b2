"""Finds the libraries that the core loads at first use."""

from pathlib import Path


def locate(name: str) -> str:
    """The path of a library such as "nvrtc", or for "include" CUDA's header folders, one a line."""
    if name == "openblas":
        import scipy_openblas32 as blas

        return str(Path(blas.get_lib_dir(), blas.get_library(fullname=True)))

    from cuda import pathfinder

    if name == "include":
        folders = map(pathfinder.find_nvidia_header_directory, ("cudart", "cccl"))
        return "\n".join(filter(None, folders))
    path = pathfinder.load_nvidia_dynamic_lib(name).abs_path
    if path is None:
        raise FileNotFoundError("install the CUDA Toolkit, or set CUDA_HOME to its folder")
    return str(path)
