"""A function's signature shows its real parameters."""

import inspect
import unittest

import varjit as vj

# These take any number of arrays or the like, or flags by name.
VARIADIC = {
    "broadcast_arrays": "arrays",
    "broadcast_shapes": "shapes",
    "cond": "operands",
    "einsum": "arrays",
    "eval": "vars",
    "explain": "vars",
    "flag_scope": "values",
    "meshgrid": "arrays",
    "result_type": "arrays_and_dtypes",
    "vjp": "args",
}
OF_MANY_AXES = ("permute", "reshape", "transpose")  # methods that take one tuple or several ints
CREATION = """arange array asarray empty empty_like eye from_dlpack full full_like identity linspace
    logspace ones ones_like zeros zeros_like""".split()


def public_functions():
    for owner in (vj, vj.Var, vj.linalg, vj.fft, vj.random, vj.sparse, vj.sparse.Matrix, vj.cache):
        for name, f in inspect.getmembers(owner, inspect.isroutine):
            is_own = (getattr(f, "__module__", None) or "").startswith("varjit")
            if name[0] != "_" and is_own and not (owner is vj.Var and name in OF_MANY_AXES):
                yield name, f


class Signatures(unittest.TestCase):
    def test_no_parameter_hides_behind_a_star(self):
        functions = list(public_functions())
        self.assertGreater(len(functions), 150)
        for name, f in functions:
            parameters = inspect.signature(f).parameters.values()
            starred = {p.name for p in parameters if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
            self.assertLessEqual(starred, {VARIADIC.get(name)}, name)

    def test_what_makes_a_var_names_its_options(self):
        for name in CREATION:
            parameters = inspect.signature(getattr(vj, name)).parameters
            for option, default in (("device", None), ("requires_grad", False)):
                with self.subTest(name, option=option):
                    self.assertEqual(parameters[option].kind, inspect.Parameter.KEYWORD_ONLY)
                    self.assertIs(parameters[option].default, default)
