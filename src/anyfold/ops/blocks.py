"""Tensors that are stored as packed codes or with scales: reading them, and making them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from anyfold import dtypes, ir
from anyfold.datatype import Mode, wide_type_for
from anyfold.dtypes import DataType, DTypeLike, float32, float64, uint8
from anyfold.formats.blocks import Block, Extents, product
from anyfold.ir.node import node
from anyfold.ir.operands import bits_of
from anyfold.ir.tensor import run_count
from anyfold.ir.types import combine_dims
from anyfold.ir.views import rearrange
from anyfold.reducers import Reducer, Run

NIBBLE = 4
PARTS = ("codes", "scales", "tensor_scale")
PACKINGS = ("low_first", "high_first", "none")

_NIBBLE_MASK = (1 << NIBBLE) - 1


class Storage(NamedTuple):
    """How a tensor's values are laid out as arrays, whose axes come in the tensor's own order."""

    dtype: DataType
    blocks: Extents = ()  # for every axis, if there are scales
    packed_axis: int | None = None  # along which two codes share a byte
    high_first: bool = False

    @staticmethod
    def of(dtype: DataType, rank: int, packing: str | None) -> Storage:
        """The usual layout. Unless `packing` says otherwise, the nibbles of blocks are packed."""
        if packing not in (None, *PACKINGS):
            raise ValueError(f"unknown packing {packing!r}; choose from {', '.join(PACKINGS)}")
        blocks = dtype.extents(rank) if isinstance(dtype, Block) else ()
        can_pack = dtype.bits == NIBBLE and rank > 0
        if packing == "none" or (packing is None and not (blocks and can_pack)):
            return Storage(dtype, blocks)
        if not can_pack:
            raise ValueError(f"only four-bit codes pack, along an axis; this is {rank}-d {dtype}")
        return Storage(dtype, blocks, rank - 1, packing == "high_first")

    @property
    def is_plain(self) -> bool:
        """Whether there is nothing but one code for each value."""
        return self.packed_axis is None and not isinstance(self.dtype, Block)

    @property
    def factors(self) -> tuple[DataType, ...]:
        """The formats of the codes, the scales and the tensor scale, as far as there are any."""
        return self.dtype.factors if isinstance(self.dtype, Block) else (self.dtype,)

    def shapes(self, shape: Sequence[ir.Dim]) -> list[tuple[Any, ...]]:
        """The shapes of those arrays, for values of this shape."""
        codes = [run_count(n, 2) if k == self.packed_axis else n for k, n in enumerate(shape)]
        scales = [run_count(n, k) if k else 1 for n, k in zip(shape, self.blocks, strict=False)]
        return [tuple(codes), tuple(scales), ()][: len(self.factors)]


@node
class Scaled(ir.TupleGetItem):
    """A block-scaled tensor: the first field of (float32 values, elements, scales[, tensor scale]).

    So it is a float32 tensor to every pass. Casts and reductions look behind it, as they are built.
    """

    storage: Storage

    @staticmethod
    def of(storage: Storage, elements: ir.Expr, scales: Sequence[ir.Expr]) -> Scaled:
        values = product([elements, *_spread(scales, storage, elements.shape)], float32)
        return Scaled(ir.Tuple([values, elements, *scales]), 0, storage)

    @property
    def factors(self) -> list[ir.Expr]:
        """The elements, the scales, and the tensor scale if there is one."""
        return list(self.tuple_value)[1:]

    @property
    def spread_factors(self) -> list[ir.Expr]:
        """The same, in shapes that broadcast."""
        elements, *scales = self.factors
        return [elements, *_spread(scales, self.storage, elements.shape)]

    def astype(self, dtype: DTypeLike) -> ir.Expr:
        """The values in another format, rounded once."""
        is_single = dtypes.dtype(dtype) is float32
        return self.tuple_value[0] if is_single else exact_values(self).astype(dtype)

    def arrays(self) -> list[ir.Expr]:
        """What is stored: the codes, and then the scales."""
        elements, *scales = self.factors
        if self.storage.packed_axis is None:
            return [bits_of(elements), *scales]
        return [_pack(elements, self.storage), *scales]


def scaled_under(x: ir.Expr) -> Scaled | None:
    """The block-scaled tensor that `x` is, or is a view of."""
    while isinstance(x, ir.View):
        x = x.value
    return x if isinstance(x, Scaled) else None


def with_base(x: ir.Expr, base: ir.Expr) -> ir.Expr:
    """The views that `x` is made of, taken of `base` instead."""
    return x.replace(value=with_base(x.value, base)) if isinstance(x, ir.View) else base


def exact_values(x: ir.Expr) -> ir.Expr:
    """A block-scaled `x` in float64, and any other as it is."""
    scaled = scaled_under(x)
    return x if scaled is None else with_base(x, product(scaled.spread_factors, float64))


def read(storage: Storage, shape: ir.Shape, codes: ir.Expr, scales: Sequence[ir.Expr]) -> ir.Expr:
    """The values that are stored in these arrays."""
    if storage.packed_axis is not None:
        codes = _unpack(codes, storage, shape)
        codes = codes if scales else codes & _NIBBLE_MASK  # these may become a result as they are
    elements = ir.reinterpret(codes, storage.factors[0])
    return Scaled.of(storage, elements, scales) if scales else elements


def quantise(
    x: ir.Expr, storage: Storage, mode: Mode, scales: ir.Expr | None, tensor_scale: ir.Expr | None
) -> Scaled:
    """`x` in a block format. Scales that are not given are computed."""
    block = storage.dtype
    assert isinstance(block, Block)
    if tensor_scale is not None and not block.has_tensor_scale:
        raise TypeError(f"{block} has no tensor scale")
    x = exact_values(x)
    if not float64.limits.covers(x.dtype.limits):
        x = ir.Cast(float64, x, ir.Rounding.ODD)
    if tensor_scale is not None:
        tensor_scale = _fitted(tensor_scale.astype(float32), (), "tensor_scale")
    if scales is None:
        largest = _largest(x, storage.blocks)
        if block.has_tensor_scale and tensor_scale is None:
            largest = _in_memory(largest)
            finite = ir.where(largest < math.inf, largest, 0)  # one NaN spoils one block alone
            overall = rearrange(_largest(finite, (None,) * x.ndim), [])
            tensor_scale = block.tensor_scale_for(overall)
        scales = block.scale_for(largest, tensor_scale)
    elif block.has_tensor_scale and tensor_scale is None:
        raise TypeError(f"{block} takes scales= only together with tensor_scale=")
    else:
        scales = _fitted(scales.astype(block.scale), storage.shapes(x.shape)[1], "scales")
    both = [scales] if tensor_scale is None else [scales, tensor_scale]
    return Scaled.of(storage, block.encode(x, _spread(both, storage, x.shape), mode), both)


def reduce_over(reducer: Reducer, x: ir.Expr, axes: Sequence[int], run: int = 0) -> ir.Expr:
    """`reducer` over some axes, which are kept; or over each `run` along one."""
    parts = ir.walk(x, lambda part: not isinstance(part, ir.Fold))
    if run and any(isinstance(p, ir.Repeat) and p.times % run and run % p.times for p in parts):
        x = _in_memory(x)  # strides cannot describe runs that straddle blocks

    def gather(fold: ir.Fold, values: Sequence[ir.Expr], start: Sequence[ir.Expr]) -> ir.Expr:
        return ir.Reduce(fold, values, x.shape, axes, keepdims=True, run=run)

    unused = ir.const(0)
    result: ir.Expr = Run((x,), unused, unused, unused, gather).reduce(reducer)
    return result


def _in_memory(x: ir.Expr) -> ir.Expr:
    """`x`, computed once into an array of its own, as all that is repeated is."""
    return ir.Repeat(x, 0, x.shape[0], 1) if x.ndim else x


def _spread(scales: Sequence[ir.Expr], storage: Storage, shape: ir.Shape) -> list[ir.Expr]:
    """The scales and the tensor scale, in shapes that broadcast to the elements."""
    spread = scales[0]
    for axis, (length, run) in enumerate(zip(shape, storage.blocks, strict=True)):
        if run not in (None, 1) and spread.shape[axis] != 1:
            spread = ir.Repeat(spread, axis, length, run)
    return [spread, *scales[1:]]


def _largest(x: ir.Expr, blocks: Extents) -> ir.Expr:
    """The largest magnitude in each block, or NaN. Magnitudes sort like their bits, NaN last."""
    wide = wide_type_for(x.dtype.limits)
    greatest = Reducer("greatest", identity=0, combine=ir.maximum)
    bits = ir.reinterpret(abs(x.astype(wide)), wide.signed)
    if whole := [axis for axis, run in enumerate(blocks) if run is None]:
        bits = reduce_over(greatest, bits, whole)
    for axis, run in reversed(list(enumerate(blocks))):
        if run is not None and run > 1:
            bits = reduce_over(greatest, bits, [axis], run)
    return ir.reinterpret(bits, wide)


def _fitted(given: ir.Expr, shape: ir.Shape, role: str) -> ir.Expr:
    """`given` with this shape. It may come without the axes of length 1, or with more of them."""
    own, wanted = ([k for k, n in enumerate(each) if n != 1] for each in (given.shape, shape))
    if given.ndim != len(shape):
        if len(own) > len(wanted):
            raise ValueError(f"{role} has {given.ndim} axes, where {len(shape)} are needed")
        places = dict(zip(reversed(wanted), reversed(own), strict=False))
        given = rearrange(given, [places.get(axis) for axis in range(len(shape))])
    fits = ir.const(True)
    for has, needs in zip(given.shape, shape, strict=True):
        fits &= ir.Extent(has) == ir.Extent(needs)
    return ir.check(fits, ValueError, f"{role} must have one entry for each block", given)


def _is_high(odd: ir.Expr, storage: Storage) -> ir.Expr:
    return (odd.astype(uint8) & 1) != int(storage.high_first)


def _unpack(packed: ir.Expr, storage: Storage, shape: ir.Shape) -> ir.Expr:
    """Each code in the low half of a byte. The high half is not cleared: decoding ignores it."""
    axis = storage.packed_axis
    assert axis is not None
    others = [k for k in range(len(shape)) if k != axis]
    # Counting along rows of even length lets the loops over a dense tensor merge into one.
    rows = ir.Iota([*(shape[k] for k in others), combine_dims("*", packed.shape[axis], 2)])
    count = rearrange(rows, [[*others, axis].index(k) for k in range(len(shape))])
    byte = ir.Repeat(packed, axis, shape[axis], 2)
    return ir.where(_is_high(ir.Slice(count, axis, shape[axis], 0), storage), byte >> NIBBLE, byte)


def _pack(elements: ir.Expr, storage: Storage) -> ir.Expr:
    def place(element: ir.Expr, index: ir.Expr) -> ir.Expr:
        code = ir.reinterpret(element, uint8) & _NIBBLE_MASK
        return ir.where(_is_high(index, storage), code << NIBBLE, code)

    assert storage.packed_axis is not None
    pair = Reducer("pack", identity=0, lift=place, combine=ir.build.bitwise_or)
    return reduce_over(pair, elements, [storage.packed_axis], run=2)
