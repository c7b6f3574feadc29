"""Arrays that touch an inaccessible page, so that one stray byte ends the process."""

import ctypes
import mmap

import numpy as np

_NO_ACCESS = 0


def guarded_bytes(size, side):
    """`size` bytes with a forbidden page just "before" or just "after" them."""
    page = mmap.PAGESIZE
    room = -(-size // page) * page
    whole = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for offset in (0, page + room):
        address = ctypes.c_void_p(whole.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), _NO_ACCESS) == 0
    start = page if side == "before" else page + room - size
    return whole[start : start + size]


def guarded(array, side):
    """A copy with the same strides, whose lowest or highest element touches the page."""
    low, high = np.lib.array_utils.byte_bounds(array) if array.size else [array.ctypes.data] * 2
    memory = guarded_bytes(high - low, side)
    memory[:] = np.frombuffer(ctypes.string_at(low, high - low), np.uint8)
    return np.ndarray(array.shape, array.dtype, memory, array.ctypes.data - low, array.strides)
