"""Puts the thread in the floating-point mode that a careless library might leave behind."""

import ctypes
import functools
from contextlib import contextmanager

import pytest

from anyfold.backend.machine import emit, host_target
from anyfold.runtime import jit

_X86_SWAP = """
define i64 @swap(i64 %new) {
  %cell = alloca i64
  store i64 0, ptr %cell
  call void @llvm.x86.sse.stmxcsr(ptr %cell)
  %old = load i64, ptr %cell
  store i64 %new, ptr %cell
  call void @llvm.x86.sse.ldmxcsr(ptr %cell)
  ret i64 %old
}"""
_ARM_SWAP = """
define i64 @swap(i64 %new) {
  %old = call i64 @llvm.aarch64.get.fpcr()
  call void @llvm.aarch64.set.fpcr(i64 %new)
  ret i64 %old
}"""
_X86_CARELESS = 0x1F80 | 0x8000 | 0x0040 | 0x4000  # no traps, FTZ, DAZ, round up
_X86_STICKY_FLAGS = 0x3F
_ARM_CARELESS = 1 << 24 | 1 << 22  # FZ, round up


@functools.cache
def _library():
    host = host_target()
    if not (host.is_x86 or host.is_arm):
        pytest.skip("knows only the control registers of x86-64 and AArch64")
    return jit.load(emit(_X86_SWAP if host.is_x86 else _ARM_SWAP, host), ["swap"])


@contextmanager
def careless_float_mode():
    """Flush subnormals and round up in the block, which must leave the mode as it found it."""
    swap = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(_library()["swap"])
    careless = _X86_CARELESS if host_target().is_x86 else _ARM_CARELESS
    saved = swap(careless)
    try:
        yield
    finally:
        left_behind = swap(saved)
    assert left_behind & ~_X86_STICKY_FLAGS == careless
