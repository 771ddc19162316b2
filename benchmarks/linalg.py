"""Times vj.linalg and vj.fft beside PyTorch on a GPU, in milliseconds.

Both are given the same float32 or complex64 arrays. PyTorch's are the forms that do not wait to
check for a singular matrix. The error is that of varjit's first result against PyTorch's.
"""

import argparse
import re
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

import varjit as vj

BATCHES, LEAST_BATCH_SECONDS = 3, 0.05


def normal(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def definite(*shape: int) -> torch.Tensor:
    a = normal(*shape, shape[-1])
    product = a @ a.mT / shape[-1] + torch.eye(shape[-1], device="cuda")
    return (product + product.mT) / 2


def system(*shape: int, columns: int) -> list[torch.Tensor]:
    return [definite(*shape), normal(*shape, columns)]


def signal(*shape: int) -> list[torch.Tensor]:
    return [normal(*shape, dtype=torch.complex64)]


# A row is named for its function. Each gives the arguments.
ROWS: dict[str, Callable[[], list[torch.Tensor]]] = {
    "cholesky 8192": lambda: [definite(8192)],
    "cholesky 4096 of 64": lambda: [definite(4096, 64)],
    "cholesky a million of 3": lambda: [definite(10**6, 3)],
    "solve 8192, 64 columns": lambda: system(8192, columns=64),
    "solve 4096 of 64": lambda: system(4096, 64, columns=1),
    "solve a million of 3": lambda: system(10**6, 3, columns=1),
    "inv a million of 4": lambda: [definite(10**6, 4)],
    "qr 8192 × 2048": lambda: [normal(8192, 2048)],
    "eigh 4096": lambda: [definite(4096)],
    "eigh 4096 of 32": lambda: [definite(4096, 32)],
    "svd 2048": lambda: [normal(2048, 2048)],
    "svd 4096 of 16": lambda: [normal(4096, 16, 16)],
    "fft 16384 of 4096": lambda: signal(16384, 4096),
    "ifft 2^26": lambda: signal(2**26),
    "rfft 16384 of 4000": lambda: [normal(16384, 4000)],
    "irfft 16384 of 4096": lambda: [torch.fft.rfft(normal(16384, 4096))],
    "fft2 16 of 2048 × 2048": lambda: signal(16, 2048, 2048),
    "rfftn 384^3": lambda: [normal(384, 384, 384)],
}


def milliseconds(call: Callable[[], Any], wait: Callable[[], None]) -> float:
    def batch(count: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(count):
            call()
        wait()
        return (time.perf_counter() - start) / count

    call()
    count = max(1, int(LEAST_BATCH_SECONDS / batch(1)))
    return 1e3 * statistics.median(batch(count) for _ in range(BATCHES))


def compared(name: str, results: Any) -> Any:
    """What does not depend on a choice of signs."""
    return (
        abs(results[1])
        if name in ("qr", "svd")
        else results[0]
        if isinstance(results, tuple)
        else results
    )


def row(title: str) -> str:
    name, tensors = title.split()[0], ROWS[title]()
    ours, theirs = (xp.fft if "fft" in name else xp.linalg for xp in (vj, torch))
    f, peer = getattr(ours, name), getattr(theirs, f"{name}_ex", getattr(theirs, name))
    arrays = [vj.from_dlpack(x) for x in tensors]
    own = milliseconds(lambda: vj.eval(f(*arrays)), vj.synchronize)
    other = milliseconds(lambda: peer(*tensors), torch.cuda.synchronize)
    found, expected = torch.from_dlpack(compared(name, f(*arrays))), compared(name, peer(*tensors))
    error = (found - expected).abs().max() / expected.abs().max()
    return f"| {title} | {own:.3g} | {other:.3g} | {other / own:.2f} | {error:.0e} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", type=re.compile, default="", help="a pattern for the rows")
    options = parser.parse_args()
    print("| routine | varjit | PyTorch | lead | error |\n|---|--:|--:|--:|--:|")
    for title in filter(options.only.search, ROWS):
        print(row(title), flush=True)


if __name__ == "__main__":
    main()
