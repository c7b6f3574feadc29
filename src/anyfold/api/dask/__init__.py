"""Dask arrays in, lazy Dask arrays out. The modules here import Dask, but this one does not."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np


def is_dask(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("dask.array"), "Array", ()))


def unmasked(array: Any) -> tuple[Any, list[Any]]:
    """A Dask array's data, and its mask if its chunks have one."""
    if not isinstance(array._meta, np.ma.MaskedArray):
        return array, []
    masked = sys.modules["dask.array"].ma
    return masked.getdata(array), [masked.getmaskarray(array)]
