import gc
import importlib.util
import weakref

import numpy as np

import varjit as vj
from support import DTYPES, DeviceTest


class Legacy:
    """A producer from before DLPack 1.0."""

    def __init__(self, array):
        self.array = array
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class DLPack(DeviceTest):
    def torch(self):
        if self.device == "cpu" or not importlib.util.find_spec("torch"):
            self.skipTest("needs PyTorch and a GPU")
        return importlib.import_module("torch")

    def test_round_trip(self):
        for dtype in (*DTYPES, "float8_e4m3fn", "float8_e5m2"):
            host = np.arange(12).reshape(3, 4).astype(dtype)
            x = vj.asarray(host).T[1:]
            for source in (x, Legacy(x)):
                before = vj.stats()["live_bytes"]
                self.assert_equal(vj.from_dlpack(source), host.T[1:])
                self.assertEqual(vj.stats()["live_bytes"], before)

    def test_numpy_memory_is_shared_and_kept_alive(self):
        host = np.zeros((4, 6), np.float32)
        alive = weakref.ref(host)
        shared, copied = vj.from_dlpack(host[::-1, 1::2]), vj.asarray(Legacy(host))
        host[3, 1] = 7
        del host
        gc.collect()
        self.assertEqual((shared[0, 0].item(), shared.sum().item(), copied.sum().item()), (7, 7, 0))
        del shared
        self.assertIsNone(alive())

    def test_export_to_the_host(self):
        x = vj.arange(6).reshape(2, 3)
        for y in (x, x[::-1], x[0].broadcast_to((2, 3)), x[:0]):
            np.testing.assert_array_equal(np.from_dlpack(y, device="cpu"), y.numpy())

    def test_an_export_outlives_its_var_and_an_unused_one_is_freed(self):
        before = vj.stats()["live_bytes"]
        x = vj.arange(4) + 1
        exported, unused = vj.from_dlpack(x), x.__dlpack__()
        x += 1
        self.assert_equal(exported, [1, 2, 3, 4])
        del x, exported, unused
        self.assertEqual(vj.stats()["live_bytes"], before)

    def test_read_only_memory_stays_so(self):
        host = np.zeros(3)
        host.flags.writeable = False
        self.assertFalse(np.from_dlpack(vj.from_dlpack(host)).flags.writeable)

    def test_refusals(self):
        with self.assertRaisesRegex(BufferError, "without a copy"):
            vj.asarray([1, 2])[::-1].__dlpack__(copy=False)
        with self.assertRaisesRegex(BufferError, "no dtype"):
            vj.from_dlpack(np.zeros(2, np.complex64))
        with self.assertRaisesRegex(TypeError, "got list"):
            vj.from_dlpack([1])

    def test_a_slow_producer_on_another_stream(self):
        torch = self.torch()
        for value in (1, 2):  # the first time compiles, which would hide a race
            with torch.cuda.stream(torch.cuda.Stream()):
                tensor = torch.zeros(1 << 20, device="cuda")
                torch.cuda._sleep(200_000_000)
                tensor += value
                self.assertEqual(vj.from_dlpack(tensor).mean().item(), value)

    def test_a_slow_var_read_on_another_stream(self):
        torch = self.torch()
        for value in (1, 2):
            x = vj.full((1 << 18, 1 << 16), float(value)).mean(1)
            with torch.cuda.stream(torch.cuda.Stream()):
                self.assertEqual(torch.from_dlpack(x).mean().item(), value)
