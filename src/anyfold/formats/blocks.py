"""Block-scaled formats. Each is a layout: narrow elements, and a scale for each block of them.

This file says what one element and its scale mean. `ops.blocks` applies that to tensors.
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Sequence
from typing import Any, TypeAlias

from attrs import evolve, frozen

from anyfold import datatype, dtypes, ir
from anyfold.datatype import Limits, Mode
from anyfold.datatype.casts import SPARE_BITS, usual_mode
from anyfold.datatype.exact import divide_to_odd
from anyfold.dtypes import DataType, DTypeLike, Kind, float32, float64, names
from anyfold.ir import Expr, Rounding

Extents: TypeAlias = tuple[int | None, ...]
"""A block's length along each of some axes. None is the whole axis."""

_TYPE_CODE = 128  # neither native nor custom
_LONGEST_BLOCK = 1 << 32
_FLOAT64_EXPONENT = 0x7FF << 52
_DEQUANTISED = "dequantised_float32"
_WHOLE_AXIS = "all"

_WELL_KNOWN = {
    "mxfp8_e4m3": "block[float8_e4m3fn,32,float8_e8m0fnu]",
    "mxfp8_e5m2": "block[float8_e5m2,32,float8_e8m0fnu]",
    "mxfp6_e2m3": "block[float6_e2m3fn,32,float8_e8m0fnu]",
    "mxfp6_e3m2": "block[float6_e3m2fn,32,float8_e8m0fnu]",
    "mxfp4": "block[float4_e2m1fn,32,float8_e8m0fnu]",
    "mxint8": "block[fixed_i2f6,32,float8_e8m0fnu]",
    "nvfp4": "block[float4_e2m1fn,16,float8_e4m3fn,float32]",
}
_SHORT_NAMES = {spelling: name for name, spelling in _WELL_KNOWN.items()}
_SPELLING = r"block\[(\w+),(\w+),(\w+)(,float32)?\]"

_made: dict[tuple[Any, ...], Block] = {}


@frozen(eq=False, repr=False, init=False)
class Block(DataType):
    """Values that are each an `element` times the `scale` of its block.

    `block` is the length of a run along the last axis, a tuple for a tile over the last few axes,
    "row" or "tensor". In a tuple, None is a whole axis. With `tensor_scale`, one float32 multiplies
    all the values as well. There is one object for each format, which is its own dtype.
    """

    element: DataType
    block: Extents | None  # None for the whole tensor
    scale: DataType
    has_tensor_scale: bool

    def __new__(
        cls,
        element: DTypeLike,
        block: int | Sequence[int | None] | str | None = "tensor",
        scale: DTypeLike = "float32",
        *,
        tensor_scale: bool = False,
    ) -> Block:
        fields = dtypes.dtype(element), _extents(block), dtypes.dtype(scale), bool(tensor_scale)
        _check_parts(fields[0], fields[2])
        with names.table_lock:
            if fields not in _made:
                self, spelling = object.__new__(cls), _spell(*fields)
                name, bits = _SHORT_NAMES.get(spelling, spelling), fields[0].bits
                self.__attrs_init__(
                    name, _TYPE_CODE, bits, Kind.BLOCK, *fields, measure=self._limits
                )
                _made[fields] = self
            names.add_type(_made[fields])
            return _made[fields]

    def __init__(self, *args: Any, **options: Any) -> None:
        """`__new__` has done it all, or found it done."""

    def __reduce__(self) -> Any:
        return _remake, (self.element, self.block, self.scale, self.has_tensor_scale)

    @property
    def dtype(self) -> DataType:
        return self

    @property
    def factors(self) -> tuple[DataType, ...]:
        """The formats of the numbers whose product is a value."""
        return self.element, self.scale, *[float32] * self.has_tensor_scale

    def _limits(self) -> Limits:
        return product_limits(self.factors)

    def extents(self, rank: int) -> Extents:
        """A block's length along each axis of a tensor."""
        if self.block is None:
            return (None,) * rank
        if rank < len(self.block):
            raise ValueError(f"{self} needs at least {len(self.block)} axes, not {rank}")
        return (1,) * (rank - len(self.block)) + self.block

    @property
    def _has_binary_scales(self) -> bool:
        return self.scale.limits.precision == 1

    def tensor_scale_for(self, largest: Expr) -> Expr:
        """The tensor scale that lets the largest scale reach the magnitude `largest`."""
        quotient = largest.astype(float64) / (self.element.max * self.scale.max)
        return _clamped(quotient, 0, float32.max).astype(float32)

    def scale_for(self, largest: Expr, tensor_scale: Expr | None) -> Expr:
        """The scale of a block whose largest magnitude is `largest`."""
        top, least, wide = self.element.max, 0.0, largest.astype(float64)
        if self._has_binary_scales:
            top, least = math.ldexp(1, math.frexp(top)[1] - 1), self.scale.limits.quantum
        divisor = top if tensor_scale is None else tensor_scale.astype(float64) * top
        scale = ir.where(wide == 0, 0, wide / divisor)
        if self._has_binary_scales:
            scale = ir.reinterpret(ir.reinterpret(scale, dtypes.int64) & _FLOAT64_EXPONENT, float64)
        scale = _clamped(scale, least, self.scale.max)
        return ir.where(wide < math.inf, scale, math.nan).astype(self.scale)

    def encode(self, value: Expr, scales: Sequence[Expr], mode: Mode) -> Expr:
        """The element for `value`, rounded once. `scales` are the block's and the tensor's."""
        limits = self.element.limits
        is_narrow = (
            all(fit_single([each.dtype]) for each in (value, *scales))
            and len(scales) == 1
            and limits.precision + SPARE_BITS <= float32.limits.precision
            and float32.limits.covers(evolve(limits, quantum=limits.quantum / 2**SPARE_BITS))
            and mode.rounding != Rounding.STOCHASTIC
        )
        work = float32 if is_narrow else float64
        scale = product(scales, work)
        quotient = ir.where(abs(scale) > 0, divide_to_odd(value.astype(work), scale), 0)
        least = max(limits.min, -limits.max) if self._has_binary_scales else limits.min
        within = _clamped(quotient, least, limits.max)
        return usual_mode(self.element, mode).cast(within, self.element)


def product_limits(factors: Sequence[DataType]) -> Limits:
    """Bounds on the products of one value from each format."""
    return Limits.of_products(factor.limits for factor in factors)


def fit_single(factors: Sequence[DataType]) -> bool:
    """Whether float32 holds every product of one value from each format."""
    return float32.limits.covers(product_limits(factors))


def product(factors: Sequence[Expr], dtype: DataType) -> Expr:
    """The product in float32 or float64. Partial products stay in float32 while they are exact."""
    *first, last = factors
    if not first:
        return last.astype(dtype)
    head = product(first, float32 if fit_single([x.dtype for x in first]) else float64)
    work = dtype if head.dtype is float32 and fit_single([last.dtype]) else float64
    return (head.astype(work) * last.astype(work)).astype(dtype)


def dequantised() -> DataType:
    """A float32 that stands for a narrow element times its scale, and is reduced as one."""
    return dtypes.dtype(_DEQUANTISED)


def is_dequantised(dtype: DataType) -> bool:
    return dtype.name == _DEQUANTISED


def _define_dequantised(match: re.Match[str]) -> None:
    datatype.register(_DEQUANTISED, float32.bits, order="sign_magnitude", limits=float32.limits)
    datatype.lowering(f"llvm.Cast.float32.{_DEQUANTISED}")(lambda c: ir.reinterpret(c, float32))
    datatype.lowering(f"llvm.Cast.{_DEQUANTISED}.float32")(lambda x: ir.reinterpret(x, "uint32"))


def _clamped(value: Expr, least: float, greatest: float) -> Expr:
    """NaN passes through."""
    value = ir.where(value < float(least), float(least), value)
    return ir.where(value > float(greatest), float(greatest), value)


def _extents(block: int | Sequence[int | None] | str | None) -> Extents | None:
    if block is None or isinstance(block, str):
        if block not in (None, "tensor", "row"):
            raise ValueError(f"block= is a length, a tuple, 'row' or 'tensor', not {block!r}")
        return (None,) if block == "row" else None
    given: Sequence[Any] = block if isinstance(block, Sequence) else [block]
    lengths = [None if n is None or n == -1 else operator.index(n) for n in given]
    if not lengths or any(n is not None and not 0 < n <= _LONGEST_BLOCK for n in lengths):
        raise ValueError(f"a block has from 1 to 2^32 elements along an axis, not {block}")
    while len(lengths) > 1 and lengths[0] == 1:
        del lengths[0]
    return tuple(lengths)


def _check_parts(element: DataType, scale: DataType) -> None:
    if not (element.is_float or element.is_integer) or element.max <= 0:
        raise TypeError(f"a block's elements need a scalar format with positive values: {element}")
    if not float64.limits.covers(element.limits):
        raise ValueError(f"{element} has values that float64 cannot hold")
    if not scale.is_float or scale.max <= 0:
        raise TypeError(f"a block's scale needs a format of positive real numbers, not {scale}")


def _spell(element: DataType, block: Extents | None, scale: DataType, scaled: bool) -> str:
    """The name from which `_define` makes the format again."""
    lengths = "x".join(str(n or _WHOLE_AXIS) for n in block or ())
    size = {"": "tensor", _WHOLE_AXIS: "row"}.get(lengths, lengths)
    return f"block[{element},{size},{scale}{',float32' * scaled}]"


def _define(match: re.Match[str]) -> None:
    spelled = re.fullmatch(_SPELLING, _WELL_KNOWN.get(match[0], match[0]))
    assert spelled is not None
    element, size, scale, scaled = spelled.groups()
    block: Any = size
    if re.fullmatch(rf"(\d+|{_WHOLE_AXIS})(x(\d+|{_WHOLE_AXIS}))*", size):
        block = [None if n == _WHOLE_AXIS else int(n) for n in size.split("x")]
    if (name := _remake(element, block, scale, bool(scaled)).name).lower() != match[0]:
        names.add_aliases(name, match[0])


def _remake(element: DTypeLike, block: Any, scale: DTypeLike, tensor_scale: bool) -> Block:
    return Block(element, block, scale, tensor_scale=tensor_scale)


names.add_family("|".join([*_WELL_KNOWN, _SPELLING]), _define, _WELL_KNOWN)
names.add_family(_DEQUANTISED, _define_dequantised)
names.add_aliases("mxfp4", "mxfp4_e2m1")
