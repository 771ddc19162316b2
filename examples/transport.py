"""Moves a cloud of points onto a ring, by the gradient of an optimal-transport loss."""

import argparse
import math
from pathlib import Path

from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

import varjit as vj

EPS = 0.1
LINES = 100  # of those drawn from points to their destinations


def transport(x: vj.Var, y: vj.Var) -> vj.Transport:
    cost = ((x[:, None] - y) ** 2).sum(-1) / 2  # pending, and never stored
    return vj.optimal_transport(cost, eps=EPS, tol=1e-4)


def regularized_cost(x: vj.Var, y: vj.Var) -> vj.Var:
    found = transport(x, y)
    return found.f.mean() + found.g.mean()


@vj.jit
def step(x: vj.Var, y: vj.Var) -> tuple[vj.Var, vj.Var]:
    """Descends Sinkhorn's divergence. Its second term keeps the cloud from shrinking."""
    loss = regularized_cost(x, y) - regularized_cost(x, x) / 2
    return x - 0.5 * len(x) * vj.grad(loss, x), loss


def plot(start: vj.Var, end: vj.Var, target: vj.Var, path: Path) -> None:
    figure = Figure(figsize=(9, 4), layout="constrained")
    before, after = figure.subplots(1, 2, sharex=True, sharey=True)
    destinations = len(start) * (transport(start, target).plan @ target)
    lines = vj.stack([start, destinations], 1).numpy()[:LINES]
    before.add_collection(LineCollection(list(lines), colors="0.7", linewidths=0.5))
    for axes, cloud, title in ((before, start, "the plan"), (after, end, "after the descent")):
        axes.scatter(*target.numpy().T, s=4, label="target")
        axes.scatter(*cloud.numpy().T, s=4, label="cloud")
        axes.set(title=title, aspect="equal")
    after.legend(loc="upper left")
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--plot", type=Path, default=Path("transport.png"))
    options = parser.parse_args()
    vj.random.seed(0)
    angles = 2 * math.pi * vj.random.uniform(options.points)
    ring = vj.stack([vj.cos(angles), vj.sin(angles)], 1)
    target = ring + 0.05 * vj.random.normal(ring.shape)
    start = cloud = 0.3 * vj.random.normal(ring.shape) - vj.asarray([2.0, 0])
    own = regularized_cost(target, target).item() / 2  # the divergence's constant term
    for number in range(1, options.steps + 1):
        cloud, loss = step(cloud, target)
        print(f"step {number}: divergence {loss.item() - own:.5f}")
    plot(start, cloud, target, options.plot)
    print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()
