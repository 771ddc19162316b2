"""Vars to and from other libraries, pickles and text."""

import copy
import gc
import pickle
import weakref

import numpy as np

import varjit as vj
from tests.support import DTYPES, DeviceTest, bfloat16
from tests.support.interchange import address_of, peer

EVERY_DTYPE = (
    *DTYPES,
    np.int8,
    np.int16,
    np.uint8,
    np.uint16,
    np.uint32,
    np.uint64,
    np.complex64,
    np.complex128,
    "float8_e4m3fn",
    "float8_e5m2",
)


class Legacy:
    """A producer from before DLPack 1.0."""

    def __init__(self, array):
        self.array = array
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class DLPack(DeviceTest):
    def test_round_trip(self):
        for dtype in EVERY_DTYPE:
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

    def test_copies_of_shared_memory_are_their_own(self):
        host = np.zeros(3, np.float32)
        x, assigned = vj.from_dlpack(host)[::-1], vj.ones(3, device="cpu")
        assigned[:] = x
        lazy = [assigned, x.astype(x.dtype), x.copy()]
        vj.eval(lazy)
        at_once = [copy.copy(x), copy.deepcopy(x), vj.array(x), vj.asarray(x, copy=True)]
        host[:] = 5
        self.assertEqual([y.sum().item() for y in (x, *lazy, *at_once)], [15] + [0] * 7)

    def test_numpy_in_both_directions(self):
        for dtype in EVERY_DTYPE:
            if np.dtype(dtype).type.__module__ == "numpy":
                host = np.arange(12).reshape(3, 4).astype(dtype).T[1:]
                back = np.from_dlpack(vj.from_dlpack(host))
                self.assertEqual(back.__array_interface__, host.__array_interface__)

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
        with self.assertRaisesRegex(BufferError, "not aligned"):
            vj.from_dlpack(np.zeros(9, np.uint8)[1:].view(np.float32))
        with self.assertRaisesRegex(TypeError, "got list"):
            vj.from_dlpack([1])

    def test_a_slow_producer_on_another_stream(self):
        torch = peer(self, "torch")
        for value in (1, 2):  # the first time compiles, which would hide a race
            with torch.cuda.stream(torch.cuda.Stream()):
                tensor = torch.zeros(1 << 20, device="cuda")
                torch.cuda._sleep(200_000_000)
                tensor += value
                self.assertEqual(vj.from_dlpack(tensor).mean().item(), value)

    def test_a_slow_var_read_on_another_stream(self):
        torch = peer(self, "torch")
        for value in (1, 2):
            x = vj.full((1 << 18, 1 << 16), float(value)).mean(1)
            with torch.cuda.stream(torch.cuda.Stream()):
                self.assertEqual(torch.from_dlpack(x).mean().item(), value)


class Interface:
    """An array that has only __cuda_array_interface__."""

    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | changes


class Peers(DeviceTest):
    def check_both_ways(self, from_dlpack, address, dtypes):
        for dtype in dtypes:
            with self.subTest(dtype=dtype):
                host = np.arange(12).reshape(3, 4).astype(dtype)
                x = vj.asarray(host).T
                theirs = from_dlpack(x)
                back = vj.from_dlpack(theirs)
                self.assert_equal(back, host.T)
                self.assertEqual({address_of(x), address_of(back)}, {address(theirs)})

    def test_pytorch(self):
        torch = peer(self, "torch")
        self.check_both_ways(torch.from_dlpack, torch.Tensor.data_ptr, EVERY_DTYPE)
        tensor = torch.arange(24.0, device="cuda").reshape(4, 6)
        x = vj.from_dlpack(tensor[1:, ::2])
        tensor += 1
        torch.cuda.synchronize()
        self.assert_equal(x, tensor[1:, ::2].cpu().numpy())
        self.assertEqual(torch.as_tensor(x * 2, device="cuda").tolist(), (x * 2).tolist())

    def test_jax(self):
        jax = peer(self, "jax")
        dtypes = (
            np.bool_,
            np.int8,
            np.int32,
            np.uint16,
            np.float16,
            bfloat16,
            np.float32,
            np.complex64,
        )
        self.check_both_ways(jax.numpy.from_dlpack, lambda a: a.unsafe_buffer_pointer(), dtypes)

    def test_cupy(self):
        cupy = peer(self, "cupy")
        dtypes = [dtype for dtype in EVERY_DTYPE if np.dtype(dtype).type.__module__ == "numpy"]
        self.check_both_ways(cupy.from_dlpack, lambda a: a.data.ptr, dtypes)
        self.check_both_ways(cupy.asarray, lambda a: a.data.ptr, dtypes)
        backwards = cupy.arange(12.0).reshape(3, 4)[::-1, ::2]
        self.assert_equal(vj.asarray(Interface(backwards), copy=False), backwards.get())

    def test_the_cuda_interface_waits_for_its_stream(self):
        torch = peer(self, "torch")
        for value in (1, 2):  # the first time compiles, which would hide a race
            with torch.cuda.stream(stream := torch.cuda.Stream()):
                tensor = torch.zeros(1 << 20, device="cuda")
                torch.cuda._sleep(200_000_000)
                tensor += value
                x = vj.asarray(Interface(tensor, stream=stream.cuda_stream), copy=False)
                self.assertEqual(x.mean().item(), value)

    def test_memory_that_the_cuda_interface_gave_out_lives_as_long_as_the_var(self):
        if self.device == "cpu":
            return self.assertFalse(hasattr(vj.ones(2), "__cuda_array_interface__"))
        before = vj.stats()["live_bytes"]
        x = vj.arange(1000) + 1
        shared = vj.asarray(Interface(x), copy=False)
        for _ in range(3):
            x += 1
            vj.eval(x)
        self.assert_equal(shared, np.arange(1000) + 1)
        frozen = vj.asarray(Interface(x, data=(address_of(x), True)), copy=False)
        self.assertTrue(frozen.__cuda_array_interface__["data"][1])
        for changes in ({"strides": (3,)}, {"mask": 1}, {"data": (8, False)}):
            with self.assertRaises(BufferError):
                vj.asarray(Interface(x, **changes))
        del x, shared, frozen
        self.assertEqual(vj.stats()["live_bytes"], before)


class Host(DeviceTest):
    def test_every_dtype_in_any_layout_and_byte_order(self):
        for dtype in EVERY_DTYPE:
            host = np.arange(12).reshape(3, 4).astype(dtype)
            forms = [
                host,
                np.asfortranarray(host),
                host[::-1, ::-2],
                np.broadcast_to(host[0], (2, 4)),
            ]
            if np.dtype(dtype).type.__module__ == "numpy":
                forms.append(host.astype(host.dtype.newbyteorder()))
            for form in forms:
                back = vj.asarray(form).numpy()
                self.assertEqual((back.dtype, back.tolist()), (np.dtype(dtype), form.tolist()))

    def test_pickles_and_copies(self):
        for dtype in EVERY_DTYPE:
            host = np.arange(12).reshape(3, 4).astype(dtype)
            for index in (np.s_[::-1, 1:], np.s_[0, 1], np.s_[:0]):
                x = vj.asarray(host)[index]
                for y in (pickle.loads(pickle.dumps(x)), copy.copy(x), copy.deepcopy(x)):
                    self.assertEqual(
                        (y.dtype, y.device, y.tolist()), (x.dtype, x.device, host[index].tolist())
                    )
        x = vj.ones(2, requires_grad=True)
        first, second = pickle.loads(pickle.dumps([x, x], 0))
        self.assertTrue(first is second and first.requires_grad)

    def test_a_stored_pickle_opens_even_without_its_gpu(self):
        stored = (
            b"\x80\x03cvarjit._interchange\nrestore\n(C\x04\x80?\x00\xc0X\x08\x00\x00\x00bfloat16K\x02\x85"
            b"X\x07\x00\x00\x00cuda:99\x88tR."
        )
        with self.assertWarnsRegex(UserWarning, "there is no cuda:99"):
            x = pickle.loads(stored)
        self.assertEqual(repr(x), "Var([1, -2], dtype=bfloat16, device='cpu', requires_grad=True)")

    def test_a_released_pickle_that_names_a_moved_class_or_function(self):
        stored = (  # of (vj.topk(vj.asarray([1.0, 3.0]), 1), vj.flip)
            b"\x80\x03cvarjit._searching\nTopK\ncvarjit._interchange\nrestore\nq\x01(C\x04\x00\x00@@"
            b"X\x07\x00\x00\x00float32K\x01\x85X\x03\x00\x00\x00cpu\x89tRh\x01(C\x08\x01\x00\x00\x00"
            b"\x00\x00\x00\x00X\x05\x00\x00\x00int64K\x01\x85X\x03\x00\x00\x00cpu\x89tR\x86\x81"
            b"cvarjit._manipulation\nflip\n\x86."
        )
        best, function = pickle.loads(stored)
        self.assertEqual((best.values.tolist(), best.indices.tolist()), ([3], [1]))
        self.assertIs(function, vj.flip)

    def test_repr_is_numpys(self):
        for shape in ((), (2, 3), (40, 40), (5, 2**19)):
            host = np.arange(np.prod(shape, dtype=int), dtype=np.float32).reshape(shape) / 7
            values = np.array2string(host, separator=", ", prefix="Var(")
            size = f"shape={shape}, " * (host.size > 1000)
            x = vj.asarray(host)
            self.assertEqual(repr(x), f"Var({values}, {size}dtype=float32, device='{x.device}')")
        self.assertIn("[1, 1, 1, ..., 1, 1, 1]", repr(vj.asarray(1).broadcast_to(2**40)))
