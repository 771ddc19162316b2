"""Graphs that between them reach every CUDA template."""

import numpy as np

import varjit as vj


def array(*shape, dtype="float32"):
    return vj.asarray(np.zeros(shape, dtype), device="cpu")


def workloads():
    """Pairs of what some kernel must match (see schedules.py), and Vars that should lead to it."""
    x, weight = array(64, 4096, dtype="float16"), array(4096, dtype="float16")
    long, tall = array(2, 1 << 20), array(1 << 18, 8)
    logits = array(32, 4, 4)
    matrix = vj.sparse.CSR((array(9), array(9, dtype="int32"), array(4, dtype="int32")), (3, 5))
    noise = vj.random.normal(x.shape, dtype="bfloat16", device="cpu")
    yield {"template": "pointwise"}, [vj.tanh(x + noise).astype("float8_e4m3fn")]
    yield {"index_bits": 64}, [vj.arange(2**33, device="cpu").max()]
    yield (
        {"template": "row", "strategy": "persistent"},
        [vj.rms_norm(x), vj.softmax(array(9, 20, dtype="float64"))],
    )
    yield {"template": "row"}, [vj.softmax(array(64, 1 << 17, dtype="float16"))]
    yield {"template": "row", "strategy": "loop"}, [array(1024, 1 << 16, dtype="int8").max(1)]
    yield {"template": "row", "strategy": "split"}, [long.sum(1)]
    yield {"template": "row", "strategy": "look_back"}, [vj.cumsum(x.flatten(), reverse=True)]
    yield {"peeled": True, "load": "shifted"}, [vj.rms_norm(array(99, 4095), array(4095))]
    yield {"template": "rows"}, [vj.grad(vj.rms_norm(x, weight), [x, weight], x)]
    yield {"template": "column", "strategy": "persistent"}, [vj.softmax(array(4, 512), 0)]
    yield {"template": "column", "strategy": "loop"}, [vj.softmax(array(1000, 64), 0)]
    yield {"template": "column", "strategy": "split"}, [tall.max(0)]
    yield {"template": "column", "strategy": "look_back"}, [vj.cumsum(tall + 1, 0)]
    images = array(256, 33, 35)
    yield (
        {"template": "plane"},
        [images.mean(1, keepdims=True) * images.max(2, keepdims=True) - images],
    )
    yield {"template": "pointwise", "reciprocal": bool}, [long / 3]
    yield {"template": "transpose"}, [x.T + array(4096, 64)]
    yield (
        {"template": "cell"},
        [logits / logits.sum(1, keepdims=True) / logits.sum(2, keepdims=True)],
    )
    yield {"instance": "SharedMatrix<"}, [vj.sinkhorn(array(2, 20, 9))]
    yield {"instance": "Sinkhorn<"}, [vj.sinkhorn(logits)]
    yield {"instance": "SinkhornGradient<"}, [vj.grad(vj.sinkhorn(logits, 3), logits, logits)]
    yield {"instance": "NarrowLines<"}, [matrix @ array(5), matrix.softmax()]
    yield {"instance": "WideLines<"}, [vj.relu(matrix @ array(5, 64, dtype="float16"))]
    yield {"instance": "Dots<"}, [vj.sparse.sddmm(matrix, array(3, 24), array(24, 5))]
    yield {"ir": "place_of_bit"}, [vj.sparse.CSR.fromdense(logits[0], nnz=9)]
    yield {"instance": "Search<"}, [array(3) @ matrix]
    yield {"instance": "SortPass<"}, [vj.argsort(long)]
    yield {"instance": "BlockSort<"}, [vj.sort(x)]
    yield {"instance": "BitonicSort<"}, [vj.topk(x, 5)]
    yield {"instance": "MergeSort<"}, [vj.argsort(array(4, 60))]
    field = array(1001, 999)
    yield {"ir": "wrap("}, [sum(vj.roll(field, (i, j), (0, 1)) for i in (1, -1) for j in (1, -1))]
    padded = vj.pad(field, 1, "reflect")
    yield {"ir": "reflect("}, [padded[2:, 2:] - padded[:-2, :-2]]
    index = array(64, dtype="int64")
    yield {"load": "gathered"}, [x[index]]
    yield {"ir": "scatter_add", "store": "vector"}, [x.scatter_add(index, x)]
    yield {"ir": "scatter_max", "store": "scalar"}, [weight.scatter_max(index, 1)]
    yield {"instance": "AnyRaised<"}, [vj._core._faulted([x[index]], -1, False)]
    yield {"instance": "AddRuns<"}, [vj.grad(x[index], x, x)]
    maps = vj.associative_scan(lambda p, q: (p[0] * q[0], p[1] * q[0] + q[1]), (tall, tall + 1), 0)
    yield {"ir": ": state", "strategy": "look_back"}, [maps]
    yield (
        {"template": "code"},
        [
            vj.code(
                {"x": weight}, {"y": weight}, cuda="for (i64 i : each(y.size)) y[i] = x(i);", cpu=""
            )
        ],
    )
    yield {"ir": "complex128"}, [vj.cumprod(vj.exp(array(4, 1 << 15, dtype="complex128")), 1)]
