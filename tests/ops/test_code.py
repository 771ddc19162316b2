"""vj.code."""

import re

import numpy as np

import varjit as vj
from tests.support import DeviceTest, bfloat16, evaluate, has_nvrtc, python, script, wide

AXPY = "for (i64 i : each(y.size)) y[i] = to<y_type>(a * to<Arithmetic<x_type>>(x[i]) + n);"
SPLIT = """
for (i64 i : each(x.size)) {
  twice[i] = 2 * x[i];
  large[i] = x[i] > 1;
  square[i] = x[i] * x[i];
}
"""


def both(body):
    return {"cuda": body, "cpu": body}


def axpy(x, a, n=0, **options):
    return vj.code({"x": x, "a": a, "n": n}, {"y": x}, **both(AXPY), **options)


def split(x, gradient=None):
    outputs = {"twice": x, "large": (x.shape, "bool"), "square": x}
    return vj.code({"x": x}, outputs, **both(SPLIT), gradient=gradient)


class Code(DeviceTest):
    def test_is_lazy_and_compiles_once_for_all_sizes_and_numbers(self):
        evaluate(axpy(vj.asarray([1.0]), 1.0))
        before = vj.stats()
        x = self.normal(100001)
        y = axpy(vj.asarray(x), 0.5, 3, cpu_blocks=7, grid=(3, 2), block=(16, 4, 4))
        self.assertEqual(vj.stats()["launches"], before["launches"])
        self.assert_equal(y, x * np.float32(0.5) + 3)
        self.assertEqual(vj.stats()["compiles"], before["compiles"])

    def test_dtypes_and_layouts(self):
        x = self.normal(5, 6)
        self.assert_equal(
            axpy(vj.asarray(x, bfloat16).T[::2], 2.0), x.astype(bfloat16).T[::2] * bfloat16(2)
        )
        self.assert_equal(axpy(vj.asarray(wide(x))[1:] + 1, 0.1), (wide(x)[1:] + 1) * 0.1)
        self.assert_equal(axpy(vj.full((), 2.0), 3.0), np.float32(6))
        z = vj.code(
            {"x": vj.asarray([1 + 2j])},
            {"y": ((), "float32")},
            **both("y() = (x[0] * x[0]).re;"),
            block=1,
        )
        self.assert_equal(z, np.float32(-3))

    def test_shapes_strides_and_a_header(self):
        body = """for (i64 i : each(y.shape[0]))
                    for (int j = 0; j < y.shape[1]; ++j) y(i, j) = at(x, j, i);"""
        header = """template <class A>
                    x_type at(A a, i64 i, i64 j) { return a.data[i * a.stride[0] + j]; }"""
        x = self.normal(3, 700)
        y = vj.code(
            {"x": vj.asarray(x)},
            {"y": ((700, 3), "float32")},
            **both(body),
            cuda_header=header,
            cpu_header=header,
            name="turn",
        )
        self.assertEqual([kernel.name for kernel in vj.explain(y).kernels], ["code_turn"])
        self.assert_equal(y, x.T)

    def test_runs_once_for_all_outputs_and_frees_each_alone(self):
        x = vj.asarray(np.arange(1000, dtype=np.float32))
        before = vj.stats()
        twice, large, square = split(x)
        del large
        self.assert_equal(square, np.arange(1000, dtype=np.float32) ** 2)
        self.assert_equal(twice, np.arange(1000, dtype=np.float32) * 2)
        self.assertEqual(vj.stats()["launches"], before["launches"] + 1)
        del square
        self.assertEqual(vj.stats()["live_bytes"], before["live_bytes"] + 4000)

    def test_between_other_ops(self):
        x = self.normal(50)
        twice, large, square = split(vj.asarray(x) + 1)
        y = split(vj.where(large, twice, square))[0].sum()
        self.assert_close(y, 2 * np.where(x > 0, 2 * (wide(x) + 1), (wide(x) + 1) ** 2).sum(), 1e-5)

    def test_no_inputs_empty_arrays_and_zeroed_outputs(self):
        body = "for (i64 i : each(1)) y[1] += none.size + nothing.shape[1] + (flag ? 10 : 0);"
        for _ in range(3):
            y, nothing = vj.code(
                {"none": vj.zeros(0), "flag": True},
                {"y": (3, "int32"), "nothing": ((0, 4), "int8")},
                **both(body),
                zeroed=True,
            )
            self.assert_equal(nothing, np.zeros((0, 4), np.int8))
            self.assert_equal(y, [0, 14, 0])
        self.assert_equal(
            vj.code({}, {"y": (2, "int64")}, **both("for (i64 i : each(2)) y[i] = i;")), [0, 1]
        )

    def test_geometry_and_libraries(self):
        cuda = """
        extern __shared__ int board[];
        if (threadIdx.z == 0)
          board[25000 + threadIdx.x] = __float2half(max(blockIdx.y, blockIdx.x));
        __syncthreads();
        if (threadIdx.z == 2) atomicAdd(&y(blockIdx.y, blockIdx.x), board[25000 + 1 - threadIdx.x]);
        """
        cpu = """std::vector<i64> both{block / 3, block % 3};
                 y[block] += 2 * std::max(both[0], both[1]);"""
        y = vj.code(
            {},
            {"y": ((2, 3), "int32")},
            cuda=cuda,
            cpu=cpu,
            cuda_header="#include <cuda_fp16.h>",
            cpu_header="#include <vector>",
            grid=(3, 2),
            block=(2, 1, 3),
            shared_bytes=100008,
            cpu_blocks=6,
            zeroed=True,
        )
        self.assert_equal(y, [[0, 2, 4], [2, 2, 4]])

    def test_the_usual_headers(self):
        body = "for (int64_t i : each(x.size)) y[i] = x[i] < FLT_MAX ? uint8_t(x[i]) : -INFINITY;"
        usual = "#include <cstdint>\n#include <math.h>\n#include <cfloat>\n"
        x = vj.asarray([2.5, np.inf])
        for header in ("", usual + "#include <cub/cub.cuh>\nusing Sums = cub::WarpScan<int>;"):
            y = vj.code({"x": x}, {"y": x}, **both(body), cuda_header=header, cpu_header=usual)
            self.assert_equal(y, [2, -np.inf])

    def test_a_users_header_includes_a_template(self):
        path = self.temporary_folder() / "mine.h"
        path.write_text('#include "common/faults.h"\nconstexpr int k = AnyRaised<8>::kBatch;\n')
        headers = dict.fromkeys(("cpu_header", "cuda_header"), f'#include "{path}"')
        y = vj.code({}, {"y": (1, "int32")}, cpu="y[0] = k;", cuda="y[0] = k;", **headers)
        self.assertEqual(y.item(), 8)

    def test_an_edited_header_is_compiled_again(self):
        folder = self.temporary_folder()
        (folder / "my headers").mkdir()
        outer, inner = folder / "my headers" / "outer.h", folder / "my headers" / "inner.h"
        outer.write_text('#define INNER "inner.h"\n#include INNER\n')
        include = f'#include "{outer}"'
        program = f"""
import varjit as vj
texts = dict(cpu="y[0] = kValue;", cpu_header={include!r})
y = vj.code({{}}, {{"y": (1, "int32")}}, **texts, cuda=texts["cpu"], cuda_header={include!r})
if {has_nvrtc() and self.device == "cpu"}:
    vj.explain(y, target="sm_90").compile()
print(y.item(), vj.stats()["compiles"] > 0, vj.stats()["disk_hits"] > 0)
"""
        variables = {"VARJIT_DEVICE": self.device, "VARJIT_CACHE_DIR": folder / "cache"}
        for value, expected in ((1, "1 True False"), (2, "2 True False"), (1, "1 False True")):
            inner.write_text(f"constexpr int kValue = {value};")
            self.assertEqual(python(program, **variables).stdout.strip(), expected)

    def test_so_is_one_that_the_compiler_finds_by_its_own_settings(self):
        if self.device != "cpu":
            self.skipTest("NVRTC has no such settings")
        folder = self.temporary_folder()
        program = """
import varjit as vj
print(vj.code({}, {"y": (1, "int32")}, cpu="y[0] = kValue;", cpu_header="#include <mine>").item())
"""
        variables = {"VARJIT_DEVICE": "cpu", "VARJIT_CACHE_DIR": folder / "cache"}
        compiler = script(folder / "c++", f'exec c++ -isystem {folder}/system "$@"')
        for value, place in enumerate(("system", "system", "path")):
            (folder / place).mkdir(exist_ok=True)
            (folder / place / "mine").write_text(f"constexpr int kValue = {value};")
            done = python(program, **variables, VARJIT_CXX=compiler, CPATH=folder / "path")
            self.assertEqual(int(done.stdout), value)

    def test_too_much_shared_memory(self):
        if self.device == "cpu":
            self.skipTest("the CPU has none")
        x = vj.asarray([1.0])
        with self.assertRaisesRegex(ValueError, "cannot have 1000000 more bytes of shared memory"):
            axpy(x, 1.0, shared_bytes=10**6).numpy()
        self.assert_equal(axpy(x, 2.0), [2])

    def test_a_gradient_that_is_another_kernel(self):
        def gradient(values, seeds):
            self.assertEqual(list(seeds), ["twice", "square"])
            doubled = axpy(seeds["twice"], 2.0, gradient=lambda v, s: {"x": s["y"] * v["a"]})
            return {"x": doubled + values["twice"] * seeds["square"]}

        self.assertTrue(vj.gradcheck(lambda x: split(x, gradient), [self.normal(4)], 2))

    def test_gradcheck_of_a_body_with_fixed_dtypes(self):
        def exp(x, factor):
            body = "const float* from = x.data; for (i64 i : each(x.size)) y[i] = expf(from[i]);"
            return vj.code(
                {"x": x},
                {"y": x},
                **both(body),
                dtypes="float32",
                gradient=lambda v, s: {"x": s["y"] * v["y"] * factor},
            )

        self.assertTrue(vj.gradcheck(lambda x: exp(x, 1), [self.normal(4)]))
        with self.assertRaises(vj.GradcheckError):
            vj.gradcheck(lambda x: exp(x, 1.01), [self.normal(4)])

    def test_a_missing_gradient_is_an_error(self):
        x = vj.asarray([1.0, 2])
        for error, message, gradient in (
            (vj.GradError, "has no gradient", None),
            (TypeError, "must return a dict", lambda v, s: s["y"]),
            (ValueError, "returned none for 'x'", lambda v, s: {}),
            (ValueError, "returned one for 'z'", lambda v, s: {"z": None}),
        ):
            with self.subTest(message), self.assertRaisesRegex(error, message):
                vj.grad((axpy(x, 2.0, gradient=gradient) + x).sum(), x)

    def test_under_jit_and_in_a_repeated_plan(self):
        def step(x, a):
            for _ in range(5):
                x = axpy(split(x)[0], a, 1)
            return x

        f = self.counted(step)
        for a in (0.5, 1.0, 0.5, 1.0, 1.5):
            expected = np.float32([1, 2])
            y = f(vj.asarray(expected), a)
            for _ in range(5):
                expected = 2 * expected * a + 1
            self.assert_equal(y, expected)
        self.assertEqual(self.runs, 2)

    def test_a_bad_index_reaches_the_outputs(self):
        for y in split(vj.asarray([1.0, 2])[vj.asarray([0, 2])]):
            with self.assertRaises(IndexError):
                y.numpy()

    def test_a_compile_error_points_at_the_line(self):
        body = "// {} é\nfor (i64 i : each(y.size))\n  y[i] = slop * 2;"
        for part, line, options in (
            ("", 3, both(body)),
            ("_header", 2, {**both(""), f"{self.device}_header": "\nint f() { return slop * 2; }"}),
        ):
            y = vj.code({}, {"y": (2, "float32")}, **options, name="leaky")
            with self.assertRaises(vj.CompileError) as caught:
                y.numpy()
            self.assertRegex(
                str(caught.exception), r"^leaky \(vj.code at '.*test_code.py', line \d+\)"
            )
            place = rf"leaky\.{self.device}{part}[(:]{line}\b.*slop.*\n.*slop \* 2"
            self.assertTrue(re.search(place, str(caught.exception)), caught.exception)
        self.assert_equal(axpy(vj.asarray([1.0]), 2.0), [2])

    def test_mistakes(self):
        x = vj.zeros(2)
        for error, message, inputs, outputs, options in (
            (TypeError, "dicts by name", [x], {"y": x}, {}),
            (ValueError, "at least one output", {}, {}, {}),
            (ValueError, "a C identifier", {"x; int z": x}, {"y": x}, {}),
            (ValueError, "a C identifier", {}, {"y": x}, {"name": 'a"\n'}),
            (ValueError, "'x' is already in use", {"x": x}, {"x": x}, {}),
            (ValueError, "'each' is already in use", {"each": x}, {"y": x}, {}),
            (TypeError, "a Var or a real number, got list", {"x": [1]}, {"y": x}, {}),
            (TypeError, "a Var or a real number, got complex", {"x": 1j}, {"y": x}, {}),
            (TypeError, r"or \(shape, dtype\)", {}, {"y": (2, 3)}, {}),
            (ValueError, "code: ", {}, {"y": (-2, "int8")}, {}),
            (ValueError, "dtypes names 'z'", {}, {"y": x}, {"dtypes": {"z": "int8"}}),
            (ValueError, "the threads of a block", {}, {"y": x}, {"block": (64, 64)}),
            (ValueError, "grid must be from", {}, {"y": x}, {"grid": 0}),
            (ValueError, "grid must be from", {}, {"y": x}, {"grid": (1, 1, 1, 1)}),
            (ValueError, "shapes and strides", {f"x{i}": x for i in range(200)}, {"y": x}, {}),
            (ValueError, f"has no {self.device} body", {}, {"y": x}, {self.device: None}),
            (TypeError, "cuda must be a str", {}, {"y": x}, {"cuda": b""}),
            (ValueError, "cpu must be text", {}, {"y": x}, {"cpu": "\0"}),
        ):
            with self.subTest(message), self.assertRaisesRegex(error, message):
                vj.code(inputs, outputs, **both("") | options)
