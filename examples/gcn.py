"""Trains the two-layer graph convolutional network of Kipf and Welling (2017).

The folder holds adjacency.mtx (nodes by nodes) and features.mtx (nodes by features) in Matrix
Market format, and nodes.csv, with a row for each node: its `label`, a whole number, and its
`split`, which is train, val, test or none. The label of a node in none is not read.
The rows are in the matrices' order, so a column of ids must rise.
"""

import argparse
import csv
import io
import itertools
import re
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse

import varjit as vj

HIDDEN, DROPOUT, DECAY = 16, 0.5, 5e-4
RATE, BETAS, EPSILON = 0.01, (0.9, 0.999), 1e-8
SPLITS = ("train", "val", "test", "none")
WHOLE, REAL = r"[+-]?\d+", r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?"
ID_NAMES = ("", "id", "index", "node", "node_id", "nodeid")


@dataclass
class Graph:
    adjacency: vj.sparse.CSR  # with self-loops, scaled by the degrees on both sides
    features: vj.sparse.CSR  # each row sums to 1
    labels: np.ndarray  # numbered from 0
    splits: np.ndarray


def check_entries(text: str) -> None:
    """SciPy reads as much of a line as fits, so it would take 0,75 for 0."""
    *_, layout, field, _ = scipy.io.mminfo(io.StringIO(text))
    if field == "complex":
        raise ValueError("values must be real")
    places = [WHOLE, WHOLE] if layout == "coordinate" else []
    values = {"pattern": [], "integer": [WHOLE]}.get(field, [REAL])
    entry = re.compile(r"\s+".join(places + values), re.ASCII)
    lines = enumerate(map(str.strip, text.split("\n")), 1)
    filled = ((number, line) for number, line in lines if line and not line.startswith("%"))
    for number, line in itertools.islice(filled, 1, None):  # the first has the sizes
        if not entry.fullmatch(line):
            example = " ".join(
                ["3"] * len(places) + ["1" if v == WHOLE else "0.75" for v in values]
            )
            raise ValueError(
                f"line {number}: an entry of this {field} matrix looks like {example!r}, got "
                f"{line[:80]!r}"
            )


def read_matrix(path: Path) -> scipy.sparse.csr_array:
    try:
        text = path.read_text("utf-8-sig")
        check_entries(text)
        entries = scipy.io.mmread(io.StringIO(text), spmatrix=False)
        matrix = scipy.sparse.csr_array(entries, dtype=np.float32)
        is_mirrored = scipy.io.mminfo(io.StringIO(text))[-1] != "general"
        if is_mirrored and scipy.sparse.issparse(entries) and matrix.nnz < entries.nnz:
            raise ValueError("a symmetric matrix must list each cell once, in one triangle")
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{path}: {error}") from None
    if not (np.isfinite(matrix.data) & (matrix.data >= 0)).all():
        raise ValueError(f"{path}: values must be finite and not negative")
    matrix.eliminate_zeros()
    return matrix


def check_order(path: Path, name: str, cells: list[str]) -> None:
    """Ids out of order may number the matrices' rows, or be mere names. Nothing says which."""
    try:
        ids = np.array(cells, float)
    except ValueError:
        return
    is_numbering = ids.min() in (0, 1) and (np.diff(np.sort(ids)) == 1).all()
    if (is_numbering or name in ID_NAMES) and (falls := np.flatnonzero(np.diff(ids) <= 0)).size:
        raise ValueError(
            f"{path}: the column {name!r} is out of order: {cells[falls[0] + 1]!r} follows "
            f"{cells[falls[0]]!r}. Sort the rows by it, or if they are in the matrices' order, "
            "delete it"
        )


def read_nodes(path: Path) -> tuple[np.ndarray, np.ndarray]:
    labels, splits, kept = [], [], []
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = csv.DictReader(file, restval="")
        try:
            rows.fieldnames = header = [name.strip().lower() for name in rows.fieldnames or ()]
            if not {"label", "split"} <= set(header):
                raise ValueError(f"needs label and split, separated by a comma, but has {header}")
            if header.count("label") + header.count("split") > 2:
                raise ValueError(f"needs one label and one split, but has {header}")
            for row in rows:
                label, split = row["label"].strip(), row["split"].strip().lower()
                if not label and not split:
                    continue
                if split not in SPLITS:
                    raise ValueError(f"split must be one of {', '.join(SPLITS)}, got {split!r}")
                if split != "none" and not re.fullmatch(r"\d+(\.0*)?", label):
                    raise ValueError(f"label must be a whole number, got {label!r}")
                labels.append(-1 if split == "none" else int(label.partition(".")[0]))
                splits.append(split)
                kept.append(row)
        except (ValueError, csv.Error) as error:
            raise ValueError(f"{path}, line {rows.line_num}: {error}") from None
    if not {"train", "test"} <= set(splits):
        raise ValueError(f"{path}: needs both train and test nodes")
    for name in sorted(set(header) - {"label", "split"}):
        check_order(path, name, [row[name] for row in kept])
    classes = sorted(set(labels) - {-1})
    return np.searchsorted(classes, labels), np.array(splits)


def read_graph(folder: Path) -> Graph:
    labels, splits = read_nodes(folder / "nodes.csv")
    edges, words = read_matrix(folder / "adjacency.mtx"), read_matrix(folder / "features.mtx")
    count = len(labels)
    if edges.shape != (count, count) or words.shape[0] != count:
        raise ValueError(
            f"{folder}: nodes.csv has {count} nodes, but adjacency.mtx has shape {edges.shape} "
            f"and features.mtx {words.shape}"
        )
    a = vj.sparse.from_scipy(edges + scipy.sparse.eye_array(count, dtype=np.float32))
    x = vj.sparse.from_scipy(words)
    scale = vj.rsqrt(a.sum(1))
    graph = Graph(a * scale * scale[:, None], x / x.sum(1, keepdims=True), labels, splits)
    vj.eval(graph.adjacency, graph.features)
    return graph


def dropout(x: vj.Var) -> vj.Var:
    return vj.where(vj.random.uniform(x.shape) < DROPOUT, 0, x / (1 - DROPOUT))


def glorot(rows: int, columns: int) -> vj.Var:
    limit = (6 / (rows + columns)) ** 0.5
    return vj.random.uniform((rows, columns), -limit, limit)


class Network:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        classes = int(graph.labels.max()) + 1
        self.weights = [glorot(graph.features.shape[1], HIDDEN), glorot(HIDDEN, classes)]
        self.moments = [(vj.zeros_like(w), vj.zeros_like(w)) for w in self.weights]
        trains = graph.splits == "train"
        one_hot = np.eye(classes)[graph.labels] * trains[:, None]
        self.targets = vj.asarray(one_hot / trains.sum(), "float32")
        vj.eval(self.weights, self.moments, self.targets)
        self.epochs = 0
        self.update = vj.jit(self._update)

    def scores(self, drop: Callable[[vj.Var], vj.Var] = lambda x: x) -> vj.Var:
        a, x = self.graph.adjacency, self.graph.features
        hidden = vj.relu(a @ (x.with_data(drop(x.data)) @ self.weights[0]))
        return a @ (drop(hidden) @ self.weights[1])

    def _update(self, first_bias: float, second_bias: float) -> vj.Var:
        """A step of Adam."""
        loss = -(vj.log_softmax(self.scores(dropout)) * self.targets).sum()
        loss += DECAY / 2 * (self.weights[0] ** 2).sum()
        gradients = vj.grad(loss, self.weights)
        for w, g, (mean, square) in zip(self.weights, gradients, self.moments, strict=True):
            mean += (1 - BETAS[0]) * (g - mean)
            square += (1 - BETAS[1]) * (g * g - square)
            w -= RATE * (mean / first_bias) / (vj.sqrt(square / second_bias) + EPSILON)
        return loss

    def train_epoch(self) -> vj.Var:
        self.epochs += 1
        return self.update(*(1 - beta**self.epochs for beta in BETAS))

    def accuracy(self, split: str) -> float:
        right = self.scores().argmax(1).numpy() == self.graph.labels
        return float(right[self.graph.splits == split].mean())


def count(text: str) -> int:
    if (value := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=count, default=200)
    parser.add_argument("--seeds", type=count, default=10, help="how many networks to train")
    options = parser.parse_args()
    try:
        graph = read_graph(options.folder)
    except (OSError, ValueError) as error:
        raise SystemExit(str(error)) from None

    accuracies = []
    for seed in range(options.seeds):
        vj.random.seed(seed)
        network = Network(graph)
        for _ in range(options.epochs):
            loss = network.train_epoch()
        accuracies.append(network.accuracy("test"))
        validation = f", val {network.accuracy('val'):.1%}" if "val" in graph.splits else ""
        print(f"seed {seed}: loss {loss:.3f}{validation}, test {accuracies[-1]:.1%}")
    mean, spread = statistics.mean(accuracies), statistics.pstdev(accuracies)
    print(f"test accuracy: {mean:.2%}, standard deviation {spread:.2%}")


if __name__ == "__main__":
    main()
