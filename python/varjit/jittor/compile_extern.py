"""Jittor's probes for GPU libraries. Each is None where its ops are missing.

`cub_ops` and `cublas_ops` exist if there is a GPU. varjit uses neither cuDNN, MKL nor MPI.
"""

from __future__ import annotations

from typing import Any

import varjit as vj
import varjit.jittor as jt
from varjit.jittor import _cub
from varjit.jittor._handle import apply
from varjit.jittor._missing import left_out

cudnn_ops = mkl_ops = mpi_ops = nccl_ops = None


class _Library:
    _advice: str

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise left_out(name, self._advice)


class _Cub(_Library):
    _advice = "use jt.argsort, jt.arg_reduce or jt.where, or CUB's headers in varjit.code"

    @staticmethod
    def cub_cumsum(x: jt.Var, reverse: bool = False) -> jt.Var:
        """Running sums along the last axis."""
        return apply("cub_cumsum", _cub.cumsum, x, -1, reverse).cast(x.dtype)


class _Cublas(_Library):
    _advice = "use jt.matmul"

    @staticmethod
    def cublas_matmul(a: jt.Var, b: jt.Var, trans_a: bool, trans_b: bool) -> jt.Var:
        """The product of two matrices or batches of them, each perhaps transposed."""
        return (a.transpose(-1, -2) if trans_a else a) @ (b.transpose(-1, -2) if trans_b else b)

    cublas_batched_matmul = cublas_matmul


_ON_A_GPU = {"cub_ops": _Cub(), "cublas_ops": _Cublas()}


def __getattr__(name: str) -> Any:
    if name == "has_cuda":
        return vj.has_cuda()
    if name in _ON_A_GPU:
        return _ON_A_GPU[name] if vj.has_cuda() else None
    raise AttributeError(f"varjit.jittor.compile_extern has no {name!r}")
