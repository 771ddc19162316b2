"""Which products get an epilogue, and that their kernels compile well, with no need of a GPU.

A CPU Var's product is one of float32, so these programs run on a mock of a GPU.
"""

import shutil
import tempfile
import textwrap
import unittest.mock
from pathlib import Path

from tests.support import has_nvrtc
from tests.support.mock_plans import MockPlans

LAYER = "x, w, full = blank((16384, 768)), blank((768, 3072)), blank((16384, 3072))\n"


@unittest.skipUnless(has_nvrtc(), "no CUDA toolkit")
class ProductPlans(MockPlans):
    def test_what_fuses(self):
        expected = {
            "x @ w": ["blas"],
            "x @ blank((50257, 768)).T": ["product"],
            "vj.nn.gelu(x @ w + full[0])": ["product"],
            "(x @ w) * (x @ blank((768, 3072)))": ["product"],
            "blank((65536, 768), F32).astype(BF16) @ w[:, :128]": ["product"],
            "blank((65536, 768))[blank((65536,), 'int32')] @ w[:, :128]": ["product"],
            "blank((16384, 768), F32).astype(BF16) @ w": ["pointwise", "blas"],
            "(x @ w).astype(F32).max()": ["product"],
            "((h := blank((16384, 767))) @ w[1:]) * (h @ w[:-1])": ["pointwise", "product"],
            "(h := blank(x.shape, F32)).astype(BF16) @ w, h.astype(BF16) @ w[:, 8:]": [
                "pointwise",
                "blas",
                "blas",
            ],
            "(g := x @ w * full), g.astype(F32).sum(0)": ["product"],
            "(x @ w).astype(F32).min(1)": ["product"],
            "(x @ w * full).astype(F32).sum(1)": ["blas", "row"],
            "(x @ w > 0).sum(0)": ["blas", "column"],
            "(x @ w).astype(F32).argmax(1)": ["blas", "row"],
            "vj.softmax(x @ w)": ["blas", "row"],
            "(x @ w)[1:] + 1": ["blas", "pointwise"],
            "x[:, 1:] @ w[1:] + full": ["blas", "pointwise"],
            "blank((16384, 767)) @ w[1:] + full": ["pointwise", "product"],
            "x.astype(F32) @ w.astype(F32) + full": ["pointwise"] * 2 + ["blas", "pointwise"],
        }
        calls = ", ".join(f"templates({results})" for results in expected)
        found = self.found(f"{LAYER}found = [{calls}]")
        self.assertEqual(dict(zip(expected, found, strict=True)), expected)

    def test_what_fuses_in_decoding(self):
        program = """
            def nibbles(words, spelling):
                stacked = vj.stack([words >> 4 * i for i in range(8)], -1)
                parts = stacked if spelling == "stack" else words[..., None] >> vj.arange(0, 32, 4)
                return (parts & 15).astype(BF16).reshape((len(words), -1)).T

            one, four, gain = blank((1, 2048)), blank((4, 2048)), blank((2048,))
            up, gate, down = blank((8192, 2048)), blank((8192, 2048)), blank((2048, 8192))
            bytes, words = blank((8192, 2048), "int8"), blank((8192, 256), "int32")
            def mlp(x):
                h = vj.rms_norm(x, gain)
                return x + (vj.nn.silu(h @ gate.T) * (h @ up.T)) @ down.T
        """
        expected = {
            "mlp(one)": ["row"] * 3,
            "mlp(four)": ["product"] * 2,
            "one @ bytes.astype(BF16).T": ["row"],
            "four @ (bytes.astype(BF16) * gain).T": ["product"],
            "one @ nibbles(words, 'stack')": ["product"],
            "one @ nibbles(words, 'broadcast')": ["product"],
            "nibbles(words, 'stack').T @ one[0]": ["product"],
            "nibbles(words, 'stack').T @ four.T": ["product"],
            "vj.nn.silu((bytes.astype(BF16) * gain) @ blank((2048, 8)))": ["product"],
        }
        calls = ", ".join(f"templates({results})" for results in expected)
        found = self.found(f"{textwrap.dedent(program)}found = [{calls}]")
        self.assertEqual(dict(zip(expected, found, strict=True)), expected)

    def test_a_norm_is_hoisted_only_if_it_fits_in_shared_memory(self):
        program = """
            y = vj.maximum(vj.rms_norm(blank((32, 512))) @ blank((512, 2048)), 0)
            found = [len(vj.explain(y, target=t).kernels) for t in ("sm_90", "sm_86", "sm_120")]
        """
        self.assertEqual(self.found(program), [1, 2, 2])

    def test_convolutions_and_grouped_products_are_generated_but_for_doubles(self):
        program = """
            found = []
            for dtype in (BF16, F32, "float64"):
                x, w = blank((4, 16, 64, 64), dtype), blank((16, 16, 3, 3), dtype)
                rows, experts = blank((512, 64), dtype), blank((4, 64, 32), dtype)
                windows = x.reindex((4, 16, 16, 62, 62, 3, 3), ["i0", "i2", "i3 + i5", "i4 + i6"])
                for y, targets in (
                    (vj.nn.conv2d(x, w), [x, w]),
                    (vj.grouped_matmul(rows, experts, blank((4,), "int32")), [rows, experts]),
                    ((windows * w[:, :, None, None]).sum((2, 5, 6)), [x, w]),
                ):
                    kinds = templates(y, vj.grad(y, targets, blank(y.shape, dtype)))
                    found.append([kinds.count("product"), kinds.count("blas")])
        """
        self.assertEqual(self.found(program), [[3, 0]] * 6 + [[0, 3], [0, 3], [0, 0]])

    def test_a_layer_with_its_channels_last_copies_no_image(self):
        program = """
            x, seed = (blank((128, 14, 14, 256)).permute((0, 3, 1, 2)) for _ in range(2))
            w = blank((256, 3, 3, 256)).permute((0, 3, 1, 2))
            y = vj.maximum(vj.nn.conv2d(x, w, padding=1), 0)
            kernels = plan(y.permute((0, 2, 3, 1)), vj.grad(y, [x, w], seed))
            found = [k.template for k in kernels if k.bytes_written >= x.nbytes / 2]
        """
        self.assertEqual(self.found(program), ["product"] * 3)

    def test_the_norm_after_a_convolution_fills_the_gpu(self):
        program = """
            x, w = blank((128, 256, 14, 14)), blank((256, 256, 3, 3))
            y = vj.nn.batch_norm(vj.nn.conv2d(x, w, padding=1), None, None, training=True)
            found = min(k.blocks for k in plan(y, vj.grad(y, w, y)) if k.bytes >= x.nbytes)
        """
        self.assertGreater(self.found(program), 64)

    def test_a_gpu_without_such_tensor_cores_is_named(self):
        program = """
            a = blank((512, 512), "float8_e4m3fn")
            try:
                vj.explain(vj.scaled_matmul(a, 1.0, a, 1.0), target="sm_80")
            except ValueError as error:
                found = str(error)
        """
        self.assertIn("sm_80 lacks", self.found(program))

    def test_the_epilogues_whose_values_are_tested_can_fuse(self):
        """Those tests would also pass on a plain product and a kernel after it."""
        program = """
            found = []
            for name, epilogue in (EPILOGUES | ROW_EPILOGUES).items():
                results = epilogue(vj, *Product().arrays(vj, blank))
                if len(first_match(results, {"template": "product"})[1].kernels) > 1:
                    found.append(name)
        """
        self.assertEqual(self.found(program), ["argmax"])  # which takes two passes

    def test_a_product_is_stored_only_if_something_may_want_it(self):
        program = """
            def arrays(*results):
                return plan(*results)[0].bytes_written / full.nbytes
            found = [arrays(vj.tanh(x @ w)), arrays(p := x @ w, vj.tanh(p))]
            found.append(arrays(vj.tanh(held := x @ w + 1)))
            tanh, other = (lambda p: (vj.tanh(p), p[:, :5] * 2))(x @ w)
            found.append(arrays(tanh))
            w.requires_grad = True
            found.append(arrays(vj.nn.gelu(x @ w)))
            y = x @ w + full
            kernels = plan(y, vj.grad(y, w, full))
            found += [k.bytes_written / full.nbytes for k in kernels if k.template == "product"]
        """
        self.assertEqual(self.found(LAYER + textwrap.dedent(program)), [1, 2, 2, 2, 2, 1])

    def test_so_are_the_float32_sums_of_16_bit_operands(self):
        program = """
            def written(use):
                results = [y.astype(BF16) for y in use(vj.matmul(x, w, dtype=F32))]
                return plan(results[0])[0].bytes_written / full.nbytes
            found = [written(lambda p: [vj.tanh(p)]), written(lambda p: [vj.tanh(p), p[:, :5] * 2])]
            w.requires_grad = True
            found.append(written(lambda p: [vj.nn.gelu(p)]))
        """
        self.assertEqual(self.found(LAYER + textwrap.dedent(program)), [1, 3, 3])

    def test_few_tiles_are_left_to_the_library_and_explain_says_why(self):
        program = """
            last = plan(blank((512, 65536)) @ blank((65536, 512)) + 1)[-1]
            found = [boundary.reason for boundary in last.boundaries]
        """
        self.assertEqual(self.found(program), ["library"])

    def compiled(self, target, wanted, with_prologues=False):
        """The PTX of a kernel for each of `wanted`. None may spill."""
        program = f"""
            found = []
            def heavy(xp, p, o):
                h = p.astype(F32)
                return [(vj.sin(h) / o.full + vj.cos(h) ** o.bias).astype(BF16)]
            for name, changes, schedule in {wanted!r}:
                product = Product(m=4096, n=4096, k=512)._replace(**eval(f"dict({{changes}})"))
                if name in OTHER_PRODUCTS:
                    results = OTHER_PRODUCTS[name](vj, blank, product.dtype)
                elif name in NORMED:
                    results = NORMED[name](vj, *NormedProduct(m=4).arrays(vj, blank))
                else:
                    results = EPILOGUES.get(name, heavy)(vj, *product.arrays(vj, blank))
                schedule["prologues"] = lambda names: bool(names) == {with_prologues}
                _, plan = first_match(results, schedule, {target!r})
                plan.compile()
                (kernel,) = (k for k in plan.kernels if k.template == "product")
                (entry,) = (e for e in vj.cache.entries() if e.source == kernel.source)
                assert entry.spilled_bytes == 0, (name, entry)
                found.append(vj.cache.show(entry.key, "ptx") if {target!r} == "sm_90" else "")
        """
        with tempfile.TemporaryDirectory() as cache:
            self.enterContext(unittest.mock.patch.dict(self.variables, VARJIT_CACHE_DIR=cache))
            return self.found(program)

    def test_mma_sync_spills_nothing(self):
        loop = {"main_loop": "mma_sync"}
        for target, name, changes in (
            ("sm_80", "bias_gradient", "transposed=(True, True)"),
            ("sm_100a", "outputs", "dtype=F16, result=F32"),
            ("sm_120", "heavy", "n=4095"),
            ("sm_80", "convolution", ""),
            ("sm_120", "weight_gradient", ""),
            ("sm_100a", "grouped", ""),
            ("sm_80", "transposed", ""),
            ("sm_120", "half_boxes", ""),
            ("sm_120", "fp8_blocks", ""),
            ("sm_80", "operands", "paired=True"),
            ("sm_100a", "amax", "k=511"),
        ):
            with self.subTest(target):
                self.assertEqual(len(self.compiled(target, [(name, changes, loop)])), 1)

    def test_prologues_and_skinny_products_spill_nothing(self):
        many, few = {"main_loop": "mma_sync"}, {"main_loop": "skinny"}
        for target, name, changes, loop in (
            ("sm_80", "bias", "m=256, prologues=(None, 'int4')", many),
            ("sm_120", "bias", "n=256, prologues=('gathered', None)", many),
            ("sm_90", "bias", "n=256, prologues=('cast', None)", many),
            ("sm_80", "operands", "m=32, paired=True, prologues=(None, 'int8')", few),
            ("sm_100a", "heavy", "m=8, n=32000, prologues=(None, 'uint8')", few),
            ("sm_120", "none", "m=1, transposed=(False, True), prologues=(None, 'int4')", few),
            ("sm_90", "gated", "", few),
        ):
            with self.subTest(target=target, changes=changes):
                self.assertEqual(len(self.compiled(target, [(name, changes, loop)], True)), 1)

    def test_float32_spills_nothing(self):
        wanted = [
            (name, "dtype=F32", {"main_loop": "fma"}) for name in ("grouped", "weight_gradient")
        ]
        self.assertEqual(len(self.compiled("sm_80", wanted)), 2)

    @unittest.skipUnless(shutil.which("ptxas"), "no ptxas")
    def test_wgmma_spills_nothing_and_its_pipeline_is_left_whole(self):
        wanted = [
            ("bias_gradient", "transposed=(True, True)", {"columns": 256, "cluster": 2}),
            ("operands", "dtype=F16", {"columns": 256, "cluster": 1}),
            ("heavy", "result=F32", {"columns": 128, "main_loop": "wgmma"}),
            ("heavy", "", {"columns": 256}),
            ("padded", "n=4095", {"columns": 64}),
            ("operands", "paired=True", {"columns": 256, "products": 2}),
            ("amax", "", {"columns": 256}),
            ("bias_gradient", "", {"columns": 192, "cluster": 2}),
            ("operands", "n=160", {"columns": 160}),
            ("operands", "n=216", {"columns": 224}),
            ("convolution", "", {"columns": 256, "cluster": 2}),
            ("weight_gradient", "", {"columns": 128, "cluster": 2}),
            ("transposed", "", {"columns": 256}),
            ("half_boxes", "", {"columns": 256}),
            ("grouped", "", {"columns": 256}),
            ("grouped_gradient", "", {"columns": 256}),
            ("fp8_blocks", "", {"main_loop": "wgmma"}),
        ]
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for case, ptx in zip(wanted, self.compiled("sm_90", wanted), strict=True):
            with self.subTest(case):
                self.assert_whole_pipeline(ptx, folder)
