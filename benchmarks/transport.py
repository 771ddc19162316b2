"""Times optimal transport between two clouds of points, with gradients for both."""

import argparse
import time

import varjit as vj


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=200_000)
    parser.add_argument("--eps", type=float, default=0.05)
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    vj.flags.device = options.device
    vj.random.seed(0)
    x = vj.random.uniform((options.points, 3))
    y = vj.random.uniform((options.points, 3)) ** 2
    vj.eval(x, y)
    vj.reset_peak_bytes()
    for call in ("first call", "second call"):
        start = time.perf_counter()
        found = vj.optimal_transport(((x[:, None] - y) ** 2).sum(-1), eps=options.eps)
        for_x, for_y = vj.grad(found.cost, [x, y])
        vj.eval(found.cost, found.iterations, found.error, for_x, for_y)
        vj.synchronize()
        print(f"{call}: {time.perf_counter() - start:.2f} s")
    print(f"{options.points:,} points each, eps {options.eps}: cost {found.cost.item():.6f}")
    print(f"{found.iterations.item()} iterations, error {found.error.item():.1e}")
    print(f"peak memory: {vj.stats()['peak_bytes'] / 1e6:.1f} MB")
    # Moving a whole cloud leaves the plan as it is, so the gradients' sums are known.
    shift = 2 * (x.mean(0) - y.mean(0))
    miss = vj.maximum(abs(for_x.sum(0) - shift), abs(for_y.sum(0) + shift)).max()
    print(f"the gradients' sums are within {miss.item():.1e} of their exact values")


if __name__ == "__main__":
    main()
