"""Trains a top-k mixture of experts, whose step reads nothing to the host.

Each token goes to its k best experts, and to a shared one whose products are in fp8. Sorting the
tokens by expert makes each expert's rows a group, so no token is dropped and none is padded.
"""

import argparse

import varjit as vj
from varjit import nn

FP8_MAX = 448.0
EXPONENT, MANTISSA = 0x7F800000, 0x007FFFFF  # of a float32


def quantized(x: vj.Var, axis: int) -> tuple[vj.Var, vj.Var]:
    """x in fp8, with a scale for each line along an axis. A power of two adds no rounding."""
    least = vj.maximum(abs(x).max(axis, keepdims=True) / FP8_MAX, 2.0**-100)
    scale = vj.bitcast((vj.bitcast(least, vj.int32) + MANTISSA) & EXPONENT, vj.float32)
    return (x / scale).astype(vj.float8_e4m3fn), scale


def fp8_product(x: vj.Var, w: vj.Var) -> vj.Var:
    """The gradient passes straight through the rounding."""
    return vj.scaled_matmul(*quantized(x, 1), *quantized(w, 0), dtype=x.dtype)


def weight(*shape: int) -> vj.Var:
    return vj.random.normal(shape, 0.0, shape[-2] ** -0.5, requires_grad=True)


class MixtureOfExperts(nn.Module):
    def __init__(self, width: int, hidden: int, experts: int, k: int) -> None:
        self.k, self.router = k, weight(width, experts)
        self.up, self.down = weight(experts, width, hidden), weight(experts, hidden, width)
        self.shared_up, self.shared_down = weight(width, hidden), weight(hidden, width)

    def routed(self, x: vj.Var) -> vj.Var:
        scores, chosen = vj.topk(x @ self.router, self.k)
        order = vj.argsort(chosen.flatten())  # of the pairs of a token and an expert
        ends = chosen.flatten()[order].searchsorted(vj.arange(len(self.up)), "right")
        hidden = nn.silu(vj.grouped_matmul(x[order // self.k], self.up, ends))
        results = vj.grouped_matmul(hidden, self.down, ends)[vj.argsort(order)]
        return (vj.softmax(scores)[..., None] * results.reshape((len(x), self.k, -1))).sum(1)

    def forward(self, x: vj.Var) -> vj.Var:
        """x is (tokens, width)."""
        shared = fp8_product(nn.silu(fp8_product(x, self.shared_up)), self.shared_down)
        return self.routed(x) + shared


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    steps = parser.parse_args().steps
    vj.random.seed(0)
    tokens, width, topics = 512, 32, 8
    # Each topic's tokens lie around a centre, and have a linear map of their own to learn.
    centres = vj.random.normal((topics, 1, width))
    maps = vj.random.normal((topics, width, width), 0.0, width**-0.5)
    model = MixtureOfExperts(width, hidden=64, experts=8, k=2)
    optimizer = vj.optim.AdamW(model.parameters(), 1e-2)

    @vj.jit
    def step() -> vj.Var:
        x = centres + 0.5 * vj.random.normal((topics, tokens // topics, width))
        loss = nn.mse_loss(model(x.reshape((tokens, width))), (x @ maps).reshape((tokens, width)))
        optimizer.step(loss)
        return loss

    for number in range(1, steps + 1):
        loss = step()
        if number == 1 or number % 50 == 0:
            print(f"step {number}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
