"""Times transforms and loops beside `jax.jit` of the same program, on a GPU, in milliseconds.

Each program is written once for both, and runs in true float32. varjit's is under `vj.jit`, and its
results are checked against JAX's. The transformer's rows are varjit's alone, and the one with
`checkpoint` is checked against the one without.
"""

import argparse
import itertools
import json
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

import varjit as vj
from timing import seconds_per_call
from varjit import nn
from varjit._tree import leaves, map_leaves

BATCHES = 3
LONG_SECONDS = 0.05  # a longer call is timed alone, since several at once may not fit in memory
TOLERANCE = 1e-3  # on the norm of an error, over that of its result

Function = Callable[..., Any]
Library = SimpleNamespace
Program = tuple[Function, list[Any]]  # of a library and of arguments, which are given in NumPy


def normal(*shape: int, scale: float = 1.0) -> np.ndarray:
    return scale * np.random.default_rng(shape).standard_normal(shape, np.float32)


def weight(rows: int, columns: int) -> np.ndarray:
    return normal(rows, columns, scale=rows**-0.5)


def per_sample(samples: int, widths: tuple[int, ...]) -> Program:
    def gradients(xp: Library, layers: Any, xs: Any, ys: Any) -> Any:
        def loss(layers: Any, x: Any, y: Any) -> Any:
            for w, b in layers[:-1]:
                x = xp.tanh(x @ w + b)
            w, b = layers[-1]
            return -(xp.log_softmax(x @ w + b) * y).sum()

        return xp.vmap(lambda x, y: xp.value_and_grad(loss)(layers, x, y)[1])(xs, ys)

    layers = [(weight(m, n), normal(n)) for m, n in itertools.pairwise(widths)]
    labels = np.eye(widths[-1], dtype=np.float32)[np.arange(samples) % widths[-1]]
    return gradients, [layers, normal(samples, widths[0]), labels]


def runge_kutta(slope: Function, y: Any, dt: float) -> Any:
    """One step of the fourth order, of an array or of a tuple of them."""

    def moved(y: Any, k: Any, by: float) -> Any:
        return tuple(map(partial(moved, by=by), y, k)) if isinstance(y, tuple) else y + by * k

    k1 = slope(y)
    k2 = slope(moved(y, k1, dt / 2))
    k3 = slope(moved(y, k2, dt / 2))
    k4 = slope(moved(y, k3, dt))
    return moved(y, moved(moved(moved(k1, k2, 2), k3, 2), k4, 1), dt / 6)


def ode_fit(steps: int, systems: int) -> Program:
    """The Lotka-Volterra equations' four rates, against observed trajectories."""

    def fit(xp: Library, rates: Any, start: Any, observed: Any) -> Any:
        def loss(rates: Any) -> Any:
            def slope(y: Any) -> Any:
                prey, hunters = y[:, 0], y[:, 1]
                growth = rates[0] - rates[1] * hunters, rates[2] * prey - rates[3]
                return y * xp.stack(growth, -1)

            def step(y: Any, _: None) -> Any:
                y = runge_kutta(slope, y, 0.01)
                return y, y

            return ((xp.scan(step, start, length=steps)[1] - observed) ** 2).mean()

        return xp.value_and_grad(loss)(rates)

    start, observed = (np.exp(normal(*n, systems, 2, scale=0.3)) for n in ((), (steps,)))
    return fit, [np.float32([1.5, 1, 1, 3]), start, observed]


def conjugate_gradients(side: int) -> Program:
    """Poisson's equation on a square grid."""

    def solve(xp: Library, a: Any, b: Any) -> Any:
        def step(state: Any) -> Any:
            x, r, p, rr = state
            q = a @ p
            alpha = rr / (p @ q)
            x, r = x + alpha * p, r - alpha * q
            new = r @ r
            return x, r, r + new / rr * p, new

        bb = b @ b
        return xp.while_loop(lambda s: s[3] > 1e-10 * bb, step, (xp.zeros_like(b), b, b, bb))[0]

    line = scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(side, side))
    return solve, [scipy.sparse.kronsum(line, line, "csr").astype(np.float32), normal(side * side)]


def lstm(steps: int, batch: int, inputs: int, hidden: int) -> Program:
    def train(xp: Library, params: Any, xs: Any, start: Any, targets: Any) -> Any:
        def loss(params: Any) -> Any:
            wx, wh, bias = params

            def step(state: Any, x: Any) -> Any:
                h, c = state
                i, f, g, o = xp.split(x @ wx + h @ wh + bias, 4, -1)
                c = xp.sigmoid(f) * c + xp.sigmoid(i) * xp.tanh(g)
                h = xp.sigmoid(o) * xp.tanh(c)
                return (h, c), h

            return ((xp.scan(step, (start, start), xs)[1] - targets) ** 2).mean()

        return xp.value_and_grad(loss)(params)

    params = weight(inputs, 4 * hidden), weight(hidden, 4 * hidden), normal(4 * hidden)
    start = np.zeros((batch, hidden), np.float32)
    return train, [params, normal(steps, batch, inputs), start, normal(steps, batch, hidden)]


def lorenz(steps: int, systems: int, apart: bool = False, checkpoints: bool = False) -> Program:
    """The state is one array of shape (systems, 3), or with `apart` three vectors."""

    def sensitivity(xp: Library, params: Any, start: Any) -> Any:
        def loss(params: Any) -> Any:
            def slope(state: Any) -> Any:
                x, y, z = state if apart else (state[:, 0], state[:, 1], state[:, 2])
                parts = params[0] * (y - x), x * (params[1] - z) - y, x * y - params[2] * z
                return parts if apart else xp.stack(parts, -1)

            def step(state: Any, _: None) -> Any:
                return runge_kutta(slope, state, 1e-4), None

            end = xp.scan(xp.checkpoint(step) if checkpoints else step, start, length=steps)[0]
            return ((xp.stack(end, -1) if apart else end) ** 2).mean()

        return xp.value_and_grad(loss)(params)

    start = normal(systems, 3) + np.float32([5, 5, 20])
    return sensitivity, [np.float32([10, 28, 8 / 3]), tuple(start.T.copy()) if apart else start]


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = nn.SelfAttention(width, heads, causal=True)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.dropout = nn.Dropout(0.1)

    def forward(self, x: vj.Var) -> vj.Var:
        x = x + self.dropout(self.attention(self.first(x)))
        return x + self.dropout(self.down(nn.gelu(self.up(self.second(x)))))


class Case(NamedTuple):
    program: Callable[..., Program]
    sizes: tuple[Any, ...]
    tiny: tuple[Any, ...]


LORENZ = (10_000, 65_536), (50, 64)
CASES = {
    "per_sample": Case(per_sample, (128, (784, 512, 256, 10)), (8, (12, 8, 6, 4))),
    "ode_fit": Case(ode_fit, (1000, 256), (20, 8)),
    "conjugate_gradients": Case(conjugate_gradients, (512,), (12,)),
    "lstm": Case(lstm, (256, 64, 256, 512), (6, 4, 8, 8)),
    "lstm_small": Case(lstm, (1000, 64, 32, 64), (6, 4, 8, 8)),
    "lorenz": Case(lorenz, *LORENZ),
    "lorenz_tuple": Case(partial(lorenz, apart=True), *LORENZ),
    "lorenz_checkpoint": Case(partial(lorenz, checkpoints=True), *LORENZ),
}
LAYERS, TOKENS, TINY_TOKENS = 24, (16, 1024, 768), (16, 32, 16)  # batch, positions, features
ROUNDED_TOLERANCE = 2e-2  # for the transformer's bfloat16


def timed(call: Function, wait: Function) -> tuple[list[np.ndarray], dict[str, float]]:
    """The first call's results, and the times."""

    def alone() -> tuple[Any, float]:
        start = time.perf_counter()
        wait(result := call())
        return result, time.perf_counter() - start

    result, first = alone()
    found = [np.asarray(x.numpy() if isinstance(x, vj.Var) else x, "f4") for x in leaves(result)]
    del result
    if alone()[1] > LONG_SECONDS:
        seconds = statistics.median(alone()[1] for _ in range(BATCHES))
    else:
        seconds = seconds_per_call(call, [[]], wait, BATCHES)
    return found, {"ms": 1e3 * seconds, "first_call_s": first}


def in_varjit(f: Function, *args: Any) -> tuple[list[np.ndarray], dict[str, float]]:
    def evaluated(*args: Any) -> Any:
        result = f(*args)
        vj.eval(result)
        return result

    vj.eval(args)
    call = partial(vj.jit(evaluated), *args)
    found, figures = timed(call, lambda _: vj.synchronize())
    vj.reset_peak_bytes()
    before = vj.stats()
    call()
    after = vj.stats()
    return found, figures | {
        "launches": after["launches"] - before["launches"],
        "peak_mb": (after["peak_bytes"] - before["live_bytes"]) / 1e6,
    }


def in_jax(f: Function, arguments: list[Any]) -> tuple[list[np.ndarray], dict[str, float]]:
    """A sparse matrix takes the quicker of its two formats."""
    import jax
    from jax.experimental import sparse

    jax.config.update("jax_default_matmul_precision", "highest")
    xp = Library(
        **{name: getattr(jax.numpy, name) for name in "split stack tanh zeros_like".split()},
        **{name: getattr(jax, name) for name in "checkpoint value_and_grad vmap".split()},
        **{name: getattr(jax.lax, name) for name in "scan while_loop".split()},
        **{name: getattr(jax.nn, name) for name in "log_softmax sigmoid".split()},
    )

    def with_format(matrix: Any) -> tuple[list[np.ndarray], dict[str, float]]:
        given = adopted(arguments, jax.numpy.asarray, matrix.from_scipy_sparse)
        return timed(partial(jax.jit(partial(f, xp)), *given), jax.block_until_ready)

    has_matrix = any(map(scipy.sparse.issparse, arguments))
    formats = [sparse.BCSR, sparse.BCOO] if has_matrix else [sparse.BCSR]
    return min(map(with_format, formats), key=lambda outcome: outcome[1]["ms"])


def adopted(arguments: list[Any], array: Function, matrix: Function) -> list[Any]:
    return map_leaves(lambda x: matrix(x) if scipy.sparse.issparse(x) else array(x), arguments)


def checked_error(found: list[np.ndarray], expected: list[np.ndarray], tolerance: float) -> float:
    pairs = zip(found, expected, strict=True)
    error = float(np.max([np.linalg.norm(x - y) / np.linalg.norm(y) for x, y in pairs]))
    if not error < tolerance:
        raise ArithmeticError(f"a result is off by {error:.2g}")
    return error


def compare(case: Case, row: dict[str, Any], tiny: bool) -> None:
    f, arguments = case.program(*(case.tiny if tiny else case.sizes))
    given = adopted(arguments, vj.asarray, vj.sparse.from_scipy)
    found, figures = in_varjit(partial(f, vj), *given)
    row |= figures
    vj.release_memory()
    expected, peer = in_jax(f, arguments)
    row |= {"jax_ms": peer["ms"], "jax_first_call_s": peer["first_call_s"]}
    row["error"] = checked_error(found, expected, TOLERANCE)
    row["lead"] = peer["ms"] / row["ms"]


def transformer(
    wrap: Function, results: list[list[np.ndarray]], row: dict[str, Any], tiny: bool
) -> None:
    """The peak includes the gradients, but not the weights. `results` are the earlier rows'."""
    shape = TINY_TOKENS if tiny else TOKENS
    vj.random.seed(0)
    blocks = (wrap(Block(shape[-1], max(shape[-1] // 64, 2))) for _ in range(LAYERS))
    model = nn.Sequential(*blocks).astype("bfloat16")

    def gradients(x: vj.Var) -> list[vj.Var]:
        return vj.grad((model(x).astype("float32") ** 2).mean(), parameters)

    parameters = model.parameters()
    vj.eval(parameters)
    found, figures = in_varjit(gradients, vj.asarray(normal(*shape)).astype("bfloat16"))
    row |= figures
    results.append([np.concatenate([x.ravel() for x in found])])
    if len(results) > 1:
        row["error"] = checked_error(results[-1], results[0], ROUNDED_TOLERANCE)


COLUMNS = {
    "ms": ("varjit", ".3f"),
    "jax_ms": ("JAX", ".3f"),
    "lead": ("lead", ".2f"),
    "first_call_s": ("first call, s", ".1f"),
    "jax_first_call_s": ("JAX's, s", ".1f"),
    "launches": ("launches", "d"),
    "peak_mb": ("peak, MB", ".1f"),
    "error": ("error", ".0e"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", type=re.compile, default="", help="a pattern for the names")
    parser.add_argument("--json", type=Path, metavar="FILE", help="is rewritten after each case")
    parser.add_argument("--tiny", action="store_true", help="use tiny sizes, which a CPU can run")
    options = parser.parse_args()
    if not vj.has_cuda() and not options.tiny:
        parser.error("without a GPU, only --tiny runs")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

    # JAX keeps the memory that it has once taken, so the rows that need most of it come last.
    results: list[list[np.ndarray]] = []
    fills = {
        "transformer_bfloat16": partial(transformer, lambda block: block, results),
        "transformer_bfloat16_checkpoint": partial(transformer, vj.checkpoint, results),
    } | {name: partial(compare, case) for name, case in CASES.items()}
    rows: dict[str, dict[str, Any]] = {}
    print(f"| program | {' | '.join(title for title, _ in COLUMNS.values())} |")
    print(f"|---|{'--:|' * len(COLUMNS)}")
    for name in filter(options.only.search, fills):
        row = rows[name] = {}
        try:
            fills[name](row, options.tiny)
        except Exception as error:
            row["failure"] = f"{type(error).__name__}: {error}"[:300]
        vj.release_memory()
        cells = [format(row[key], spec) if key in row else "" for key, (_, spec) in COLUMNS.items()]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        if options.json:
            options.json.write_text(json.dumps(rows, indent=1))
    failures = [f"{name}: {row['failure']}" for name, row in rows.items() if "failure" in row]
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
