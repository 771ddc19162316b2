"""CUB's DeviceScan, DeviceReduce and DeviceRadixSort along the last axis, built with nvcc.

A matrix takes their segmented forms. Indices are 32-bit, and their input is made only once.
"""

import ctypes
import functools
import subprocess
import tempfile
from ctypes import byref, c_int, c_size_t, c_void_p
from pathlib import Path

import torch


class _Call(ctypes.Structure):
    _fields_ = (
        ("scratch", c_void_p),
        ("bytes", c_size_t),
        *((name, c_void_p) for name in ("input", "out", "indices_in", "indices_out")),
        ("rows", c_int),
        ("length", c_int),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "cub_device.so")
        options = ["-O2", "-arch=native", "--shared", "--compiler-options=-fPIC"]
        source = Path(__file__).with_suffix(".cu")
        subprocess.run(["nvcc", *options, source, "-o", built], check=True)
        return ctypes.CDLL(str(built))


def _run(op: str, x: torch.Tensor, *others: torch.Tensor) -> None:
    name = f"{op}_{str(x.dtype).removeprefix('torch.')}"
    addresses = (array.data_ptr() for array in (x, *others))
    call = _Call(None, 0, *addresses, rows=x.numel() // x.shape[-1], length=x.shape[-1])

    def step() -> None:
        if status := getattr(_library(), name)(byref(call)):
            raise RuntimeError(f"CUB's {name} returned {status}")

    step()  # which sizes the scratch
    scratch = x.new_empty(call.bytes + 1, dtype=torch.uint8)
    call.scratch = scratch.data_ptr()
    step()


@functools.lru_cache(maxsize=1)
def _positions(shape: torch.Size) -> torch.Tensor:
    return torch.arange(shape[-1], dtype=torch.int32, device="cuda").expand(shape).contiguous()


def cumsum(x: torch.Tensor, axis: int) -> torch.Tensor:
    _run("cumsum", x, out := torch.empty_like(x))
    return out


def sum(x: torch.Tensor, axis: int) -> torch.Tensor:
    _run("sum", x, out := x.new_empty(x.shape[:-1]))
    return out


def sort(x: torch.Tensor) -> torch.Tensor:
    _run("sort", x, out := torch.empty_like(x))
    return out


def argsort(x: torch.Tensor) -> torch.Tensor:
    positions = _positions(x.shape)
    _run("sort", x, torch.empty_like(x), positions, order := torch.empty_like(positions))
    return order
