"""The gradients of vj.linalg, by finite differences."""

import numpy as np

import varjit as vj
from tests.support import cases
from tests.support.linalg import StandardTest
from varjit import linalg


def projector(basis):
    return basis @ basis.mT.conj()


def from_eigh(a):
    w, v = linalg.eigh(a)
    return w, projector(v[..., :1])


def from_eig(a):
    w, v = linalg.eig(a)
    return (v * vj.exp(w / 4)[..., None, :]) @ v.mT.conj(), (linalg.eigvals(a) ** 3).sum(-1)


def from_svd(a):
    u, s, vh = linalg.svd(a)
    k = s.shape[-1]
    return s, u[..., :1] @ vh[..., :1, :], projector(u[..., k:]), projector(vh[..., k:, :].mT)


def from_qr(a):
    q, r = linalg.qr(a, mode="complete")
    k = min(a.shape[-2:])
    return q[..., :k], r, projector(q[..., k:])


SQUARE = {
    "solve": lambda a: linalg.solve(a, a.mT[..., :2] + 1),
    "inv": linalg.inv,
    "det": linalg.det,
    "slogdet": lambda a: tuple(linalg.slogdet(a)),
    "cholesky": lambda a: linalg.cholesky(a + 4 * vj.eye(a.shape[-1])),
    "triangular": lambda a: linalg.solve_triangular(a + 4, a[0], "C", lower=True),
    "unit": lambda a: linalg.solve_triangular(a, a, unit_diagonal=True),
    "lu": lambda a: (f := linalg.lu_factor(a))[0] + linalg.lu_solve(f, a * a, 1),
}
HERMITIAN = {"eigh": from_eigh, "eigvalsh": linalg.eigvalsh, "eig": from_eig}
RECTANGULAR = {
    "qr": from_qr,
    "svd": from_svd,
    "svdvals": linalg.svdvals,
    "pinv": linalg.pinv,
    "truncated": lambda a: linalg.pinv(a, rtol=0.5),
    "lstsq": lambda a: linalg.lstsq(a, a[:, 0] ** 2)[:2],
}


class LinalgGradients(StandardTest):
    def check(self, functions, shapes):
        """Each takes the shapes and dtypes in turn, as far as the effort allows."""
        forms = [(shape, dtype) for dtype in (np.complex128, np.float64) for shape in shapes]
        for k, (name, f) in enumerate(functions.items()):
            for turn in range(min(cases(len(forms)), len(forms))):
                shape, dtype = forms[(k + turn) % len(forms)]
                with self.subTest(name, shape=shape, dtype=dtype):
                    order = 2 if turn > 0 or k == 0 else 1
                    vj.gradcheck(f, [self.conditioned((), *shape, dtype)], order=order)

    def test_of_square_matrices(self):
        self.check(SQUARE, [(5, 5), (2, 2)])

    def test_of_eigenproblems(self):
        self.check(HERMITIAN, [(3, 3)])

    def test_of_rectangular_matrices(self):
        self.check(RECTANGULAR, [(4, 2), (2, 3)])

    def test_operands_that_broadcast(self):
        a, b = self.conditioned((2, 1), 5, 5, np.float64), self.values((3, 5, 1), np.float64)
        vj.gradcheck(linalg.solve, [a, b])

    def test_a_determinants_is_its_cofactors(self):
        for diagonal in ([0, 1, 2], [1e6, 1, 1, 1e-3, 0], [1e8] * 5, [1e-9] * 4 + [0]):
            x = vj.asarray(np.diag(np.float32(diagonal)))
            expected = np.diag([np.delete(diagonal, i).prod() for i in range(len(diagonal))])
            self.assert_near(vj.grad(linalg.det(x), x), expected, 16)
        x = vj.asarray(np.float32(1 + np.eye(4) / 8192))
        exact = x.numpy().astype(float)
        self.assert_near(
            vj.grad(linalg.det(x), x), np.linalg.det(exact) * np.linalg.inv(exact), 4096
        )

    def test_least_squares_loses_only_what_its_condition_number_takes(self):
        u, _, vh = np.linalg.svd(self.values((20, 6), np.float64), full_matrices=False)
        a = np.float32(u * np.logspace(0, -4, 6) @ vh)
        b = a.sum(1)
        found, exact = (
            vj.value_and_grad(lambda x: linalg.lstsq(x, b).solution.sum())(vj.asarray(a, dtype))[1]
            for dtype in ("float32", "float64")
        )
        self.assert_near(found, exact.numpy(), 4e4)

    def test_what_repeated_values_leave_unknown_is_nan(self):
        x = vj.asarray(np.eye(2))
        w, v = linalg.eigh(x)
        self.assertTrue(vj.isnan(vj.grad((v * w @ v.T)[0, 1], x)).any())

    def test_repeated_values_make_no_nan(self):
        x = vj.asarray(np.eye(3))
        u, _, vh = linalg.svd(x)
        turn = np.triu(np.ones((3, 3)))
        for loss, expected in (
            (linalg.eigvalsh(x).sum(), np.eye(3)),
            (linalg.matrix_norm(x, ord="nuc"), np.eye(3)),
            (linalg.pinv(x).sum(), -np.ones((3, 3))),
            ((u @ vh * turn).sum(), (turn - turn.T) / 2),
        ):
            self.assert_near(vj.grad(loss, x), expected, 16)
