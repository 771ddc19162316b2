"""How scan and while_loop run on a GPU, on a mock of one."""

from tests.support.mock_plans import START, MockPlans


class LoopPlans(MockPlans):
    start = f"""{START}
from tests.support import loops

def floats(*shapes):
    return [blank(shape, "float32") for shape in shapes]

def with_gradients(program, given, **options):
    return loops.with_gradients(program(vj, *given, **options), given)
"""

    def setUp(self):
        self.needs_cuda_build()

    def test_a_batch_of_equations_is_two_kernels_that_spill_nothing(self):
        program = """
            found, given = [], floats((65536, 3), (3,))
            for steps in (10, 10_000):
                explained = vj.explain(with_gradients(loops.lorenz, given, steps=steps))
                found.append([k.source for k in explained.kernels])
            found = [found[0] == found[1], [k.loop for k in explained.kernels if k.loop]]
            explained.compile()
            entries = [e for e in vj.cache.entries() if "thread_loop" in e.source and e.registers]
            found.append(max(e.spilled_bytes for e in entries))
        """
        self.assertEqual(self.found(program), [True, ["runs a loop of 10,000 rounds"] * 2, 0])

    def test_a_step_of_an_lstm_has_one_product_each_way(self):
        program = """
            given = floats((100, 64, 128), (128, 1024), (256, 1024), (1024,))
            kernels = plan(*with_gradients(loops.lstm, given))
            found = [[k.template == "blas" for k in kernels if k.rounds].count(b) for b in (1, 0)]
        """
        products, others = self.found(program)
        self.assertEqual(products, 2)
        self.assertLessEqual(others, 4)

    def test_a_small_recurrent_network_keeps_its_state_in_blocks(self):
        program = """
            given = floats((100, 64, 32), (32, 256), (64, 256), (256,))
            explained = vj.explain(with_gradients(loops.lstm, given))
            found = [(k.template, k.blocks) for k in explained.kernels if k.loop]
            explained.compile()
        """
        self.assertEqual(self.found(program), [["block_loop", 64]] * 2)

    def test_dependent_sums_of_several_long_vectors_fill_the_device(self):
        program = """
            x, r, p, q = floats(*[(2**18,)] * 4)
            r = r - q / (p * q).sum()
            found = min(k.blocks for k in plan(x + p * (r * r).sum(), r))
        """
        self.assertGreater(self.found(program), 8)

    def test_the_device_tests_a_condition_and_a_repeated_loop_keeps_its_graph(self):
        program = """
            import ctypes
            driver = ctypes.CDLL("libcuda.so.1")
            (a,), found = floats((100_000,)), []
            for _ in range(8):
                vj.eval(loops.square_root(vj, a, None))
                found.append(ctypes.c_int.in_dll(driver, "conditionals").value)
        """
        counts = self.found(program)
        self.assertEqual((counts[0], counts[-1]), (1, counts[3]))
