"""Which programs are streamed, and that their kernels compile well, with no need of a GPU."""

import shutil
import tempfile
import unittest.mock
from pathlib import Path

from tests.support import has_nvrtc
from tests.support.mock_plans import MockPlans

START = """
from tests.support import attention, points

def given(*sizes):
    batch, heads, shared, n, m, d, e = sizes
    operands = (batch, heads, n, d), (batch, shared, m, d), (batch, shared, m, e)
    others = ((m,), "int32"), ((batch,), "int64"), ((heads, n, m), F32), ((32,), F32)
    return attention.Given(*map(blank, operands), *(blank(*other) for other in others))

def streams(results):
    return [k for k in plan(results) if k.template == "stream"]

def products(results):
    "The sources and mixes of each stream."
    return [k.schedule["sources"] + k.schedule["mixes"] for k in streams(results)]
"""


@unittest.skipUnless(has_nvrtc(), "no CUDA toolkit")
class StreamPlans(MockPlans):
    start = MockPlans.start + START

    def test_no_variant_moves_as_many_bytes_as_it_has_pairs(self):
        program = """
            g, found = given(8, 8, 4, 4096, 4099, 64, 64), []
            for name, variant in attention.VARIANTS.items():
                for results in (variant(g), attention.with_gradients(variant, g)):
                    if max(k.bytes for k in plan(results)) >= 8 * 8 * 4096**2:
                        found.append(name)
        """
        self.assertEqual(self.found(program), [])

    def test_a_softmax_takes_two_products_and_its_gradient_seven_more(self):
        names = ["full", "rounded", "causal", "library", "window_cap", "normalised_last"]
        program = f"""
            g = given(2, 8, 4, 2048, 2051, 128, 128)
            variants = (attention.VARIANTS[name] for name in {names})
            found = [products(attention.with_gradients(variant, g)) for variant in variants]
            found.append(products(attention.with_log_sum_exp(g)))
        """
        self.assertEqual(self.found(program), [[2, 3, 4]] * len(names) + [[2]])

    def test_which_masks_are_summarised(self):
        expected = dict.fromkeys(["full", "table"], False) | dict.fromkeys(
            [
                "partly_shared",
                "causal",
                "documents",
                "additive",
                "library_padded",
                "decayed",
                "sigmoid",
            ],
            True,
        )
        program = f"""
            g = given(2, 16, 16, 2048, 2048, 64, 64)
            found = {{
                name: bool(streams(attention.VARIANTS[name](g))[-1].schedule["masks"])
                for name in {list(expected)}
            }}
        """
        self.assertEqual(self.found(program), expected)

    def test_the_published_variants_stream_and_no_array_grows_as_their_pairs_do(self):
        program = """
            from tests.support import ROOT
            sys.path.append(str(ROOT / "benchmarks"))
            from corpus.variants import VARIANTS

            def kernels(variant):
                inputs = variant.inputs().items()
                return plan(variant.results(**{name: blank(*x[:2]) for name, x in inputs}))

            def stores(variant):
                return any(k.template == "blas" and k.bytes > 1e8 for k in kernels(variant))

            found = [name for name, variant in VARIANTS.items() if stores(variant)]
            for name, sizes in (
                ("t5_buckets", (4, 12, 32768, 64)),
                ("neighbourhood", (8, 4, 160, 32, 7)),
                ("stick_breaking", (2, 24, 20000, 64)),
            ):
                larger = VARIANTS[name]._replace(full=sizes)
                assert max(k.bytes for k in kernels(larger)) < 2e9, name
        """
        self.assertEqual(self.found(program), [])

    def test_scans_of_scores_are_streamed(self):
        program = """
            g = given(2, 8, 8, 4096, 4099, 64, 64)
            found = [
                name
                for name in ("stick_breaking", "selective", "counted")
                if "blas" in templates(attention.with_gradients(attention.SCANNED[name], g))
            ]
            (forward,) = streams(attention.stick_breaking(g))
            assert forward.schedule["masks"] and forward.bytes < 4e7
            found += products(attention.with_gradients(attention.stick_breaking, g))
        """
        self.assertEqual(self.found(program), [2, 3, 4])

    def test_a_loop_streams_the_costs_that_it_closes_over(self):
        program = """
            def solve(x, y):
                return vj.optimal_transport(((x[:, None] - y) ** 2).sum(-1), eps=0.5).cost

            found = []
            for shape in ((5000, 3), (200000, 3), (4, 50000, 2)):
                f = solve if len(shape) == 2 else vj.vmap(solve)
                x, y = blank(shape, F32), blank(shape, F32)
                total = f(x, y).sum()
                found.append(max(k.bytes for k in plan([total, *vj.grad(total, [x, y])])) < 5e7)
        """
        self.assertEqual(self.found(program), [True] * 3)

    def test_a_bias_is_tabulated_or_fetched(self):
        program = """
            g, found = given(8, 8, 8, 2048, 2048, 64, 64), []
            for name in ("table", "alibi", "bias", "causal"):
                results = attention.with_gradients(attention.VARIANTS[name], g)
                ways = "diagonals", "fetched"
                found.append([len(k.schedule[way]) for way in ways for k in streams(results)])
        """
        table, fetched = [1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]
        self.assertEqual(self.found(program), [table, table, fetched, [0] * 6])

    def test_decoding_splits_the_keys_and_masks_the_cache(self):
        program = """
            found = []
            for shared in (1, 8, 32):
                y = attention.VARIANTS["library_padded"](given(1, 32, shared, 1, 8192, 128, 128))
                found.append(templates(y))
        """
        self.assertEqual(self.found(program), [["summary", "stream", "join"]] * 3)

    def test_explain_names_the_op_that_keeps_the_pairs(self):
        program = """
            g = given(8, 8, 8, 2048, 2048, 64, 64)
            results = attention.with_gradients(attention.VARIANTS["bias"], g, g.bias)
            found = [str(kept) for k in streams(results) for kept in k.kept]
        """
        expected = "stores float32[8, 8, 2048, 2048] whole: sum needs all of it"
        self.assertEqual(self.found(program), [expected])

    def test_heads_between_positions_are_read_in_place(self):
        program = """
            q, k, v = vj.unstack(blank((8, 1024, 3, 12, 64)).permute((2, 0, 3, 1, 4)))
            found = templates(vj.nn.attention(q, k, v))
        """
        self.assertEqual(self.found(program), ["stream"])

    def test_what_is_left_to_other_kernels(self):
        programs = (
            "vj.relu(blank((512, 256)) @ blank((256, 4096))).mean(0)",
            "vj.softmax(blank((8, 2048, 64)) @ blank((8, 64, 2048)))",
            "points.SUMS['gaussian'](*[blank((500, 3), F32)] * 3)",
            "(blank((8192, 8192), F32) * (blank((8192, 1), F32) - blank((8192,), F32))).sum(1)",
        )
        found = self.found(f"found = [{', '.join(f'len(streams({p}))' for p in programs)}]")
        self.assertEqual(found, [0] * len(programs))

    @unittest.skipUnless(shutil.which("ptxas"), "no ptxas")
    def test_nothing_spills_and_the_wgmma_pipeline_is_left_whole(self):
        program = """
            long, short = given(2, 8, 8, 4096, 4096, 128, 128), given(9, 8, 4, 999, 999, 64, 64)
            wide = blank((9, 4, 999, 64), F32)
            clouds = [blank((20000, d), F32) for d in (3, 3, 4)]
            for results, target in (
                (attention.with_gradients(attention.documents, long), "sm_90"),
                (attention.VARIANTS["window_cap"](short), "sm_90"),
                (attention.with_gradients(attention.stick_breaking, short), "sm_90"),
                (attention.VARIANTS["full"](given(2, 8, 8, 4096, 4096, 256, 256)), "sm_90"),
                (attention.with_gradients(attention.VARIANTS["causal"], long), "sm_80"),
                (attention.VARIANTS["bias"](short), "sm_86"),
                (attention.VARIANTS["library"](given(1, 8, 2, 1, 9000, 128, 128)), "sm_100a"),
                (attention.documents(short._replace(q=wide, k=wide, v=wide)), "sm_120"),
                (points.SUMS["smoothed"](*clouds), "sm_80"),
                (points.transport(*clouds), "sm_120"),
            ):
                vj.explain(results, target=target).compile()
            entries = [e for e in vj.cache.entries() if e.name.startswith("stream")]
            assert len(entries) >= 16 and not any(e.spilled_bytes for e in entries), entries
            found = [vj.cache.show(e.key, "ptx") for e in entries if e.target == "sm_90"]
        """
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(unittest.mock.patch.dict(self.variables, VARJIT_CACHE_DIR=folder))
        for ptx in self.found(program):
            self.assert_whole_pipeline(ptx, folder)
