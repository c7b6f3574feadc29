"""Where a call's arrays are, and so what it is compiled for."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from anyfold import ir
from anyfold.api.gpu.arrays import GpuArray, Place
from anyfold.api.operands import as_operand
from anyfold.api.program import Geometry
from anyfold.backend import nvptx
from anyfold.backend.machine import host_target
from anyfold.backend.processors import complete
from anyfold.runtime.cuda import driver
from anyfold.runtime.cuda.libraries import Library

_NEWEST_CAPABILITY = 90  # no instruction of a later GPU is used, and those run its PTX


class Device(enum.StrEnum):
    """A kind of processor, as a key for a Dispatcher."""

    CPU = "cpu"
    CUDA = "cuda"


def device_of(x: Any) -> Device:
    """The kind of processor that a call on the array `x` runs on."""
    operand = as_operand(x)
    return Device.CUDA if type(getattr(operand, "codes", operand)) is GpuArray else Device.CPU


class Site(NamedTuple):
    """The GPU that a call's arrays are on."""

    library: Library  # that of the first of them, which gives the stream and the results
    ordinal: int
    misalignments: tuple[int | None, ...]  # None for a single number that is on the host

    @staticmethod
    def of(arrays: Sequence[Geometry]) -> Site | None:
        places: list[Place | None] = [getattr(x.strides, "place", None) for x in arrays]
        if (first := next(filter(None, places), None)) is None:
            return None
        names = {
            "cpu" if place is None else f"cuda:{place.ordinal}"
            for place, x in zip(places, arrays, strict=True)
            if place or (math.prod(x.shape) > 1 and any(x.strides))
        }
        if len(names) > 1:
            raise ValueError(
                f"the operands are on different devices ({', '.join(sorted(names))}); "
                "move them to one, with tensor.to(device) or cupy.asarray"
            )
        offsets = tuple(None if place is None else place.misalignment for place in places)
        return Site(first.library, first.ordinal, offsets)


def check_same_place(result: Any, out: Any) -> None:
    """Raise unless the library that holds `out` can copy `result` into it."""
    here, there = (
        f"{x.library.name}'s cuda:{x.ordinal}" if type(x) is GpuArray else "cpu"
        for x in (result, out)
    )
    if here != there:
        raise ValueError(f"the operands and out are on different devices ({here}, {there})")


def check_target(target: ir.Target | str) -> ir.Target | str:
    if isinstance(target, ir.Target) and target.kind in ir.target.TARGET_KINDS:
        return complete(target)
    if target not in ir.target.TARGET_KINDS:
        raise ValueError(f"cannot compile for {target!r}: a target is 'llvm', 'cuda' or a Target")
    return target


def choose_target(asked: ir.Target | str, arrays: Sequence[Geometry]) -> ir.Target:
    """A kind of target leaves the processor to the arrays. "llvm" follows them anywhere."""
    if (site := Site.of(arrays)) is None and asked == "llvm":
        return host_target()
    have = _NEWEST_CAPABILITY if site is None else driver.get_gpu(site.ordinal).capability
    if isinstance(asked, str):
        return nvptx.gpu_target(f"sm_{min(have, _NEWEST_CAPABILITY)}")
    if site is not None and not (asked.is_gpu and nvptx.capability(asked) <= have):
        raise ValueError(
            f"code for {asked.cpu} cannot run on cuda:{site.ordinal}, where the arrays are, which "
            f"is an sm_{have}; compile with target='cuda'"
        )
    return asked
