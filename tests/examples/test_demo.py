import re
import runpy
import tempfile
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse

from tests.support import ROOT, DeviceTest, python


class Demo(DeviceTest):
    def test_learns_and_then_compiles_nothing(self):
        with tempfile.TemporaryDirectory() as folder:
            variables = {"VARJIT_CACHE_DIR": folder, "VARJIT_DEVICE": self.device}
            first, second = (
                python([ROOT / "examples/digits.py"], **variables).stdout for _ in range(2)
            )
        self.assertGreaterEqual(float(re.search(r"held-out accuracy: ([\d.]+)%", first)[1]), 95)
        self.assertIn("match finite differences", first)
        self.assertNotIn("kernels: 0 compiled", first)
        self.assertIn("kernels: 0 compiled", second)
        self.assertEqual(first.partition("kernels:")[0], second.partition("kernels:")[0])

    def test_the_first_examples_of_the_docs_run(self):
        for page, printed in (("README.md", "kernels for"), ("docs/sparse.md", "True (1000, 64)")):
            code = re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]
            self.assertIn(printed, python(code, VARJIT_DEVICE=self.device).stdout)


class Gcn(DeviceTest):
    def setUp(self):
        """Three communities, which the features alone tell apart poorly."""
        super().setUp()
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        labels = np.arange(150) % 3
        edges = np.triu(
            self.rng.random((150, 150)) < np.where(labels == labels[:, None], 0.2, 0.005), 1
        )
        words = self.rng.random((150, 30)) < np.where(
            np.arange(30) % 3 == labels[:, None], 0.2, 0.1
        )
        words[0] = False
        for name, cells in (("adjacency", edges | edges.T), ("features", words)):
            matrix = scipy.sparse.coo_array(cells.astype(float))
            scipy.io.mmwrite(self.folder / f"{name}.mtx", matrix, field="pattern")
        splits = ["train"] * 30 + ["val"] * 20 + ["test"] * 90 + ["none"] * 10
        self.rows = [f"{label + 5},{split}" for label, split in zip(labels, splits, strict=True)]

    def train(self, lines):
        text = "".join(f"{line}\r\n" for line in lines)
        (self.folder / "nodes.csv").write_text(text, "utf-8-sig", newline="")
        arguments = [ROOT / "examples/gcn.py", self.folder, "--seeds=2"]
        return python(arguments, check=False, VARJIT_DEVICE=self.device)

    def test_learns_from_the_edges(self):
        done = self.train(["Label, Split", *self.rows[:-1], ",none", ","])
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        self.assertGreaterEqual(float(re.search(r"test accuracy: ([\d.]+)%", done.stdout)[1]), 95)

    def test_bad_files(self):
        for lines, message in (
            (["label;split", *self.rows], "line 1: needs label and split, separated by a comma"),
            (["label,split", "1,dev", *self.rows], "line 2: split must be one of"),
            (["label,split", "n/a,val", *self.rows], "line 2: label must be a whole number"),
            (["label,split", *self.rows[1:]], "has 149 nodes, but adjacency.mtx has shape"),
        ):
            done = self.train(lines)
            self.assertEqual(done.returncode, 1)
            self.assertIn(message, done.stderr)
            self.assertNotIn("Traceback", done.stderr)

    def reader(self, name):
        return runpy.run_path(ROOT / "examples/gcn.py")[name]

    def test_no_entry_is_read_in_part(self):
        read, path = self.reader("read_matrix"), self.folder / "matrix.mtx"
        start = "%%MatrixMarket matrix coordinate {} general\n% note\n1 1 1\n"
        for field, entry in (
            ("real", "1 1 0,75"),
            ("real", "1 1 1 000"),
            ("real", "1 1 75%"),
            ("real", "1 1 7.5D-1"),
            ("real", "1 1.5 1"),
            ("integer", "1 1 0.75"),
            ("pattern", "1 1 0.75"),
        ):
            path.write_text(start.format(field) + entry)
            self.assertRaisesRegex(ValueError, f"line 4: .* got {entry!r}", read, path)
        path.write_text("%%MatrixMarket matrix coordinate pattern symmetric\n2 2 2\n1 2\n2 1\n")
        self.assertRaisesRegex(ValueError, "in one triangle", read, path)
        path.write_text(start.format("real") + " 1\t1 7.5e-1 \n\n", "utf-8-sig", newline="\r\n")
        self.assertEqual(read(path).toarray().tolist(), [[0.75]])

    def test_ids_must_rise(self):
        read, path = self.reader("read_nodes"), self.folder / "nodes.csv"
        rows = "{},label,split\n{},0,train\n{},1.0,test\n"
        for column in (("ID", 1, 0), ("id", 35, 7), ("id", 1, 1), ("paper", 2, 1), ("", 1, 0)):
            path.write_text(rows.format(*column))
            self.assertRaisesRegex(ValueError, "column .* is out of order", read, path)
        for column in (("id", 0, 1), ("id", 7, 35), ("year", 2001, 1999)):
            path.write_text(rows.format(*column))
            self.assertEqual(read(path)[0].tolist(), [0, 1])
