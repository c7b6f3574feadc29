"""Shields the compiler from a thread that flushes subnormals to zero or rounds another way."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

if sys.platform == "win32":
    _SUBNORMAL_AND_ROUNDING_BITS = 0x0300_0300  # _MCW_DN | _MCW_RC; all clear is the standard mode

    @contextmanager
    def _standard_control_register() -> Iterator[None]:
        control = ctypes.cdll.ucrtbase._controlfp
        saved = control(0, 0)
        try:
            control(0, _SUBNORMAL_AND_ROUNDING_BITS)
            yield
        finally:
            control(saved, _SUBNORMAL_AND_ROUNDING_BITS)

else:
    _libm = ctypes.CDLL(None)  # the interpreter is linked with it
    _Environment = ctypes.c_uint64 * 16  # room for any platform's fenv_t
    # FE_DFL_ENV is a variable's address on macOS and FreeBSD, and -1 in glibc and musl.
    _DEFAULT_ENVIRONMENT = (
        getattr(_libm, "_FE_DFL_ENV", None)
        or getattr(_libm, "__fe_dfl_env", None)
        or ctypes.c_void_p(-1)
    )

    @contextmanager
    def _standard_control_register() -> Iterator[None]:
        saved = _Environment()
        _libm.fegetenv(saved)
        try:
            _libm.fesetenv(_DEFAULT_ENVIRONMENT)
            yield
        finally:
            _libm.fesetenv(saved)


@contextmanager
def standard_float_mode() -> Iterator[None]:
    """Have this thread round to nearest, keep subnormals and use NumPy's default error handling."""
    with _standard_control_register(), np.errstate(all="warn", under="ignore"):
        yield
