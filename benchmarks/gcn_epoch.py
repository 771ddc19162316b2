"""Times a training epoch of examples/gcn.py on a GPU, beside the same in PyTorch."""

import argparse
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

import varjit as vj
from measure import seconds_per_call

sys.path.append(str(Path(__file__).parent.parent / "examples"))
gcn = importlib.import_module("gcn")


def torch_epoch(graph: Any, sparse_features: bool) -> Callable[[], None]:
    def tensor(a: vj.sparse.CSR) -> torch.Tensor:
        parts = (torch.from_dlpack(part.copy()) for part in (a.indptr, a.indices, a.data))
        return torch.sparse_csr_tensor(*parts, a.shape)

    a, x = tensor(graph.adjacency), tensor(graph.features)
    dense = x.to_dense()
    weights = [torch.from_dlpack(w.copy()).requires_grad_() for w in gcn.Network(graph).weights]
    groups = [{"params": weights[:1], "weight_decay": gcn.DECAY}, {"params": weights[1:]}]
    adam = torch.optim.Adam(groups, gcn.RATE, fused=True)
    labels = torch.as_tensor(graph.labels, device="cuda")
    labels[torch.as_tensor(graph.splits != "train")] = -100  # which cross_entropy ignores

    def dropped() -> torch.Tensor:
        if not sparse_features:
            return functional.dropout(dense, gcn.DROPOUT)
        values = functional.dropout(x.values(), gcn.DROPOUT)
        return torch.sparse_csr_tensor(x.crow_indices(), x.col_indices(), values, x.shape)

    def epoch() -> None:
        adam.zero_grad()
        hidden = torch.relu(a @ (dropped() @ weights[0]))
        scores = a @ (functional.dropout(hidden, gcn.DROPOUT) @ weights[1])
        functional.cross_entropy(scores, labels).backward()
        adam.step()

    return epoch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="as examples/gcn.py takes it")
    graph = gcn.read_graph(parser.parse_args().folder)
    print("| an epoch in | µs |\n|---|--:|")
    for name, epoch in (
        ("varjit", gcn.Network(graph).train_epoch),
        ("PyTorch, sparse features", torch_epoch(graph, sparse_features=True)),
        ("PyTorch, dense features", torch_epoch(graph, sparse_features=False)),
    ):
        for _ in range(20):
            epoch()
        seconds = seconds_per_call(epoch, [[]], lambda _: torch.cuda.synchronize())
        print(f"| {name} | {1e6 * seconds:.0f} |")


if __name__ == "__main__":
    main()
