"""Graphs that between them reach every CUDA template."""

import numpy as np

import varjit as vj


def array(*shape, dtype="float32"):
    return vj.asarray(np.zeros(shape, dtype), device="cpu")


def workloads():
    """Pairs of the text that a kernel's source must hold, and Vars that should lead to it."""
    x, weight = array(64, 4096, dtype="float16"), array(4096, dtype="float16")
    long, tall = array(2, 1 << 20), array(1 << 18, 8)
    logits = array(32, 4, 4)
    matrix = vj.sparse.CSR((array(9), array(9, dtype="int32"), array(4, dtype="int32")), (3, 5))
    noise = vj.random.normal(x.shape, dtype="bfloat16", device="cpu")
    yield "PointwiseTile", [vj.tanh(x + noise).astype("float8_e4m3fn")]
    yield "Index = i64", [vj.arange(2**33, device="cpu").max()]
    yield "RowTile.*Walk::Once", [vj.rms_norm(x), vj.softmax(array(9, 20, dtype="float64"))]
    yield "RowTile", [vj.softmax(array(64, 1 << 17, dtype="float16"))]
    yield "RowTile.*Walk::Loop", [array(1024, 1 << 16, dtype="int8").max(1)]
    yield "RowTile.*Walk::Split", [long.sum(1)]
    yield "RowTile.*Walk::Chain", [vj.cumsum(x.flatten(), reverse=True)]
    yield "Shifted", [vj.rms_norm(array(99, 4095), array(4095))]
    yield "RowsTile", [vj.grad(vj.rms_norm(x, weight), [x, weight], x)]
    yield "ColumnTile.*Walk::Once", [vj.softmax(array(4, 512), 0)]
    yield "ColumnTile.*Walk::Loop", [vj.softmax(array(1000, 64), 0)]
    yield "ColumnTile.*Walk::Split", [tall.max(0)]
    yield "ColumnTile.*Walk::Chain", [vj.cumsum(tall + 1, 0)]
    yield "TransposeTile", [x.T + array(4096, 64)]
    yield "Items<", [logits / logits.sum(1, keepdims=True) / logits.sum(2, keepdims=True)]
    yield "SharedMatrix<", [vj.sinkhorn(array(2, 20, 9))]
    yield "Sinkhorn<", [vj.sinkhorn(logits)]
    yield "SinkhornGradient<", [vj.grad(vj.sinkhorn(logits, 3), logits, logits)]
    yield "FindBorders<(?s:.*)NarrowLines<", [matrix @ array(5), matrix.softmax()]
    yield "WideLines<", [vj.relu(matrix @ array(5, 64, dtype="float16"))]
    yield "Dots<", [vj.sparse.sddmm(matrix, array(3, 24), array(24, 5))]
    yield "place_of_bit", [vj.sparse.CSR.fromdense(logits[0], nnz=9)]
    yield "Search<", [array(3) @ matrix]
    yield "SortPass<", [vj.argsort(long)]
    yield "BlockSort<", [vj.sort(x)]
    yield "Select<(?s:.*)BitonicSort<", [vj.topk(x, 5)]
    yield "MergeSort<", [vj.argsort(array(4, 60))]
    index = array(64, dtype="int64")
    yield "t.gather", [x[index]]
    yield "scatter<Sum, ..whole=..true", [x.scatter_add(index, x)]
    yield "scatter<Max, ..whole=..false", [weight.scatter_max(index, 1)]
    yield "AnyRaised<", [vj._core._faulted([x[index]], -1, False)]
    yield "AddRuns<", [vj.grad(x[index], x, x)]
    maps = vj.associative_scan(lambda p, q: (p[0] * q[0], p[1] * q[0] + q[1]), (tall, tall + 1), 0)
    yield "struct Join(?s:.*)Walk::Chain", [maps]
    yield (
        "VJ_CODE",
        [
            vj.code(
                {"x": weight}, {"y": weight}, cuda="for (i64 i : each(y.size)) y[i] = x(i);", cpu=""
            )
        ],
    )
    yield "complex.h", [vj.cumprod(vj.exp(array(4, 1 << 15, dtype="complex128")), 1)]
