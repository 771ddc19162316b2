"""Code that others wrote against the array API standard, run on Vars."""

import numpy as np
from einops import array_api as einops

import varjit as vj
from tests.support import DeviceTest, python

# SciPy reads SCIPY_ARRAY_API when it is imported.
SCIPY = """
import numpy as np, varjit as vj
from scipy import special, stats

rng = np.random.default_rng(0)
x, weights = rng.standard_normal((2, 5, 7)) * 30
extreme = np.array([[-np.inf, -np.inf], [np.inf, 1], [1000, 1000]])
calls = [
    lambda to: special.softmax(to(x), axis=1),
    lambda to: special.softmax(to(x.astype("float32"))),
    lambda to: special.log_softmax(to(x / 30), axis=0),
    lambda to: special.logsumexp(to(x)),
    lambda to: special.logsumexp(to(x + 1j * weights), axis=0, keepdims=True),
    lambda to: special.logsumexp(to(extreme), axis=1),
    lambda to: special.logsumexp(to(x), axis=1, b=to(weights), return_sign=True)[0],
    lambda to: stats.zscore(to(x)),
    lambda to: stats.zscore(to(x.astype("float32")), axis=None, ddof=1),
    lambda to: stats.zscore(to(np.ones((2, 3))), axis=1),
]
for call in calls:
    actual, expected = call(vj.asarray), call(np.asarray)
    assert isinstance(actual, vj.Var) and actual.device == vj.flags.device, actual
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), actual
    np.testing.assert_allclose(actual.numpy(), expected, 200 * np.finfo(expected.dtype).eps, 1e-37)

logits = vj.asarray(x / 30, requires_grad=True)
gradient = vj.grad(special.logsumexp(logits), logits)
np.testing.assert_allclose(gradient.numpy(), special.softmax(x / 30), 1e-12)
print(len(calls))
"""


class OtherLibraries(DeviceTest):
    def test_scipy(self):
        self.assertEqual(python(SCIPY, SCIPY_ARRAY_API=1, VARJIT_DEVICE=self.device).stdout, "10\n")

    def test_einops(self):
        host = self.normal(2, 4, 6)
        calls = [
            lambda x: einops.rearrange(x, "b (h p) w -> (b w) p h", p=2),
            lambda x: einops.rearrange([x, x * 2], "n b h w -> b (n h) w"),
            lambda x: einops.repeat(x, "b h w -> b (h 2) w c", c=3),
            lambda x: einops.reduce(x, "b (h 2) (w 3) -> h w b", "max"),
            lambda x: einops.reduce(x, "... w -> ... 1", "mean"),
            lambda x: einops.reduce(x > 1, "b h w -> h", "any"),
            lambda x: einops.pack([x, x[:, 0]], "b * w")[0],
            lambda x: einops.unpack(x, [(), (-1,)], "b * w")[1],
        ]
        for call in calls:
            self.assert_close(call(vj.asarray(host)), call(host), 1e-5)
        np.testing.assert_array_equal(einops.asnumpy(vj.asarray(host, device="cpu")), host)
