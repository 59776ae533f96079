"""Exchanges tensors with NumPy and PyTorch, both ways. Usage: exchange.py LIBBRIDGE"""

import ctypes
import sys
import threading
import weakref
from ctypes import c_char_p, c_int, c_size_t, c_void_p, py_object, pythonapi
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

lib = ctypes.CDLL(sys.argv[1])
for library, symbol, result, parameters in [
    (lib, "sluice_error", c_char_p, []),
    (lib, "sluice_import", c_size_t, [c_void_p, c_int]),
    (lib, "sluice_export", c_void_p, [c_size_t, c_int, c_int]),
    (lib, "sluice_materialize", c_size_t, [c_size_t]),
    (lib, "sluice_fill", c_int, [c_size_t, c_int]),
    (lib, "sluice_free", c_int, [c_size_t]),
    (lib, "sluice_bytes_in_use", c_size_t, []),
    (pythonapi, "PyCapsule_New", py_object, [c_void_p, c_char_p, c_void_p]),
    (pythonapi, "PyCapsule_GetPointer", c_void_p, [py_object, c_char_p]),
    (pythonapi, "PyCapsule_SetName", c_int, [py_object, c_char_p]),
]:
    getattr(library, symbol).restype = result
    getattr(library, symbol).argtypes = parameters

# A capsule keeps a pointer to its name, so these must outlive it.
FRESH = {False: b"dltensor_versioned", True: b"dltensor"}
USED = {False: b"used_dltensor_versioned", True: b"used_dltensor"}


def checked(value: int | None) -> int:
    if not value:
        raise BufferError(lib.sluice_error().decode())
    return value


class Sluice:
    """A sluice tensor that speaks Python's DLPack protocol."""

    def __init__(self, handle: int, legacy: bool, read_only: bool = False) -> None:
        self.handle, self.legacy, self.read_only = checked(handle), legacy, read_only
        weakref.finalize(self, lib.sluice_free, handle)

    def __dlpack__(self, **_: Any) -> Any:
        pointer = checked(lib.sluice_export(self.handle, self.legacy, self.read_only))
        return pythonapi.PyCapsule_New(pointer, FRESH[self.legacy], None)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0

    def dense(self, read_only: bool = False) -> "Sluice":
        return Sluice(lib.sluice_materialize(self.handle), self.legacy, read_only)

    def fill(self, value: int) -> None:
        checked(lib.sluice_fill(self.handle, value))


def take(source: Any, legacy: bool = False) -> Sluice:
    capsule = source.__dlpack__(max_version=None if legacy else (1, 0))
    pointer = pythonapi.PyCapsule_GetPointer(capsule, FRESH[legacy])
    pythonapi.PyCapsule_SetName(capsule, USED[legacy])
    return Sluice(lib.sluice_import(pointer, legacy), legacy)


def refused(action: Any, cause: str) -> None:
    try:
        action()
    except BufferError as error:
        assert cause in str(error), error
    else:
        raise AssertionError(f"no error that says {cause}")


def with_numpy(legacy: bool) -> int:
    names = ["f8", "f4", "f2", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "?"]
    for name in names:
        a = np.arange(24).reshape(2, 3, 4).astype(name)
        for view in a, a.T, a[::-1, 1:, ::-2], a[1, 2, 3, ...], a[:, :0]:
            same = np.from_dlpack(take(view, legacy))
            dense = np.from_dlpack(take(view, legacy).dense())
            np.testing.assert_array_equal(same, view, strict=True)
            np.testing.assert_array_equal(dense, view, strict=True)
            assert view.size == 0 or same.ctypes.data == view.ctypes.data
        want = a.copy()
        want[:, ::-2, 0] = 1
        take(a[:, ::-2, 0], legacy).fill(1)
        np.testing.assert_array_equal(a, want)
    return len(names)


def with_torch(legacy: bool) -> int:
    names = [
        "float64",
        "float32",
        "float16",
        "bfloat16",
        "float8_e4m3fn",
        "float8_e5m2",
    ]
    names += [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
    names += ["bool"]
    for name in names:
        a = torch.arange(24).reshape(2, 3, 4).to(getattr(torch, name))
        wide = a[:, :1].expand(2, 5, 4)
        for view in a, a.permute(2, 0, 1), a[1:, :, 1::2], a[1, 2, 3], a[:, :0], wide:
            same = from_dlpack(take(view, legacy))
            dense = from_dlpack(take(view, legacy).dense())
            for got in same, dense:
                assert got.dtype == view.dtype, (got.dtype, view.dtype)
                assert torch.equal(got.double(), view.double()), (got, view)
            assert view.numel() == 0 or same.data_ptr() == view.data_ptr()
        take(a[:, 1], legacy).fill(1)  # sluice encodes the 1, so the formats must agree
        assert bool((a[:, 1].double() == 1).all())
    return len(names)


def flags_and_refusals() -> None:
    fixed = np.broadcast_to(np.arange(3.0), (2, 3))
    assert not np.from_dlpack(take(fixed)).flags.writeable
    assert np.from_dlpack(take(fixed).dense()).flags.writeable
    assert not np.from_dlpack(take(fixed).dense(read_only=True)).flags.writeable
    refused(lambda: take(np.frombuffer(b"constant", "u1")).fill(0), "read-only")
    refused(lambda: take(np.zeros(2, "c8")), "type code 5")
    refused(lambda: take(torch.zeros([1] * 9)), "rank 9")
    refused(lambda: take(torch.zeros(1, dtype=torch.float8_e4m3fnuz)), "type code 11")


def lifetimes() -> None:
    source, collected = np.arange(1000.0), threading.Event()
    weakref.finalize(source, collected.set)
    held = take(source)
    del source
    kept = [from_dlpack(held.dense())]
    assert not collected.is_set()
    del held
    assert collected.wait(60), "NumPy's deleter was not called"

    checked(lib.sluice_close())
    assert kept[0].sum() == 499500 and lib.sluice_bytes_in_use() > 0
    thread = threading.Thread(target=kept.clear)
    thread.start()
    thread.join()
    assert lib.sluice_bytes_in_use() == 0, "an export was never deleted"


checked(lib.sluice_start())
for old in False, True:
    print(
        f"{FRESH[old].decode()}: {with_numpy(old)} dtypes with NumPy {np.__version__},"
        f" {with_torch(old)} with PyTorch {torch.__version__}"
    )
flags_and_refusals()
lifetimes()
