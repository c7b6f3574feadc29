"""The arrays that hold a packed or block-scaled tensor, and views that keep its blocks whole."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from anyfold.ir.counts import ceil_divide
from anyfold.ir.views import spell_out
from anyfold.ops.blocks import PARTS, Storage

Array: TypeAlias = np.ndarray[Any, Any]
NUMPY_VALUES = np.ndarray, np.generic


class CutError(ValueError):
    """A view would split a block from its scale, or a byte in two."""


class Stored(NamedTuple):
    """`arrays` are the codes; and then, for a block format, the scales and any tensor scale."""

    storage: Storage
    shape: tuple[int, ...]
    arrays: tuple[Array, ...]

    def checked(self) -> Stored:
        """With each array viewed in the shape that the values need. Raises if one does not fit."""
        storage, views = self.storage, []
        needs = zip(PARTS, storage.factors, storage.shapes(self.shape), strict=False)
        for array, (part, of, need) in zip(self.arrays, needs, strict=True):
            if array.dtype.kind != "u" or array.itemsize != of.itemsize:
                raise TypeError(f"{storage.dtype} keeps {part} as {of.unsigned}, not {array.dtype}")
            if not _is_regrouping(array.shape, need):
                raise ValueError(
                    f"{part} of shape {array.shape} do not fit {storage.dtype} values of shape "
                    f"{self.shape}, which need {need}"
                )
            views.append(array.reshape(need))
        return self._replace(arrays=tuple(views))

    def run(self, axis: int) -> int | None:
        """How many neighbours along `axis` share a scale. None is all of them."""
        return self.storage.blocks[axis] if self.storage.blocks else None

    def unit(self, axis: int) -> int:
        """A view along `axis` must start at a multiple of this."""
        return math.lcm(self.run(axis) or 1, 2 if axis == self.storage.packed_axis else 1)

    def rearranged(self, axes: Sequence[int | None]) -> Stored:
        """Axis k is the old axis `axes[k]`, or a new one. Those left out must have length 1."""
        storage, kept = self.storage, [axis for axis in axes if axis is not None]
        order = [*kept, *(axis for axis in range(len(self.shape)) if axis not in kept)]
        key = *(None if k is None else slice(None) for k in axes), *[0] * (len(order) - len(kept))
        moved = [array.transpose(order)[*key, ...] for array in self.arrays[:2]]
        shape = tuple(1 if k is None else self.shape[k] for k in axes)
        blocks = tuple(None if k is None else self.run(k) for k in axes) if storage.blocks else ()
        packed = None if storage.packed_axis is None else axes.index(storage.packed_axis)
        storage = storage._replace(blocks=blocks, packed_axis=packed)
        return Stored(storage, shape, (*moved, *self.arrays[2:]))

    def indexed(self, key: Any) -> Stored:
        """`self[key]`, for integers, slices, None, `...`, and one list that chooses whole rows."""
        parts = spell_out(key if isinstance(key, tuple) else (key,), len(self.shape))
        chosen = [np.ndim(part) for part in parts if not isinstance(part, slice | None)]
        if any(chosen) and chosen != [1]:
            raise CutError("a tensor with blocks takes one flat list as an index, beside slices")
        result, axes, axis = self, list[int | None](), 0
        for part in parts:
            if part is None or np.ndim(part) or isinstance(part, slice):
                axes.append(None if part is None else axis)
            if part is not None:
                result, axis = result._indexed_along(axis, part), axis + 1
        return result.rearranged(axes)

    def _indexed_along(self, axis: int, part: Any) -> Stored:
        length, unit = self.shape[axis], self.unit(axis)
        if isinstance(part, slice):
            places = range(length)[part]
            ends_whole = places.stop == length or places.stop % (self.run(axis) or 1) == 0
            if not places:
                return self.taken(axis, range(0))
            if unit == 1 or (places.step == 1 and places.start % unit == 0 and ends_whole):
                return self.taken(axis, places)
        elif unit == 1 and np.ndim(part):
            return self.taken(axis, np.arange(length)[part])
        elif unit == 1:
            if not -length <= (place := operator.index(part)) < length:
                raise IndexError(f"index {place} is outside an axis of length {length}")
            return self.taken(axis, range(place % length, place % length + 1))
        raise self._cut(f"the index {part!r:.40} along axis {axis}")

    def taken(self, axis: int, places: range | Array) -> Stored:
        """These `places` along `axis`, which make up whole units. A range gives a view."""

        def pick(array: Array, every: int) -> Array:
            if not isinstance(places, range):
                return array.take(places[::every] // every, axis)
            first = places.start // every
            onward = array[*[slice(None)] * axis, first :: places.step]
            return onward[*[slice(None)] * axis, : ceil_divide(len(places), every)]

        arrays = list(self.arrays)
        arrays[0] = pick(arrays[0], 2 if axis == self.storage.packed_axis else 1)
        if run := self.run(axis):
            arrays[1] = pick(arrays[1], run)
        shape = (*self.shape[:axis], len(places), *self.shape[axis + 1 :])
        return Stored(self.storage, shape, tuple(arrays))

    def reshaped(self, shape: tuple[int, ...]) -> Stored:
        """The same values in row-major order, in a shape with as many elements."""
        storage, rank = self.storage, len(self.shape)
        scaled = [axis for axis in range(rank) if storage.blocks and self.run(axis) != 1]
        first = min([*scaled, rank if storage.packed_axis is None else storage.packed_axis])
        leading = len(shape) - (rank - first)  # the axes before these are free to change
        is_packed_last = storage.packed_axis in (None, rank - 1)
        pairs = zip(self.shape, storage.blocks, strict=False)
        is_shared = all(run is None or length == 1 for length, run in pairs)
        if leading >= 0 and shape[leading:] == self.shape[first:]:
            blocks = (1,) * leading + storage.blocks[first:]
        else:  # rows may change their length only if they hold whole units, before and after
            lies_in_rows = is_packed_last and (is_shared or (first == rank - 1 and self.run(first)))
            row_lengths = (*self.shape[-1:], shape[-1] if shape else 1)
            if not lies_in_rows or any(length % self.unit(rank - 1) for length in row_lengths):
                raise self._cut(f"the shape {shape}")
            blocks = (None,) * len(shape) if is_shared else (1,) * leading + storage.blocks[-1:]
        packed = None if storage.packed_axis is None else storage.packed_axis - rank + len(shape)
        storage = storage._replace(blocks=blocks if storage.blocks else (), packed_axis=packed)
        return Stored(storage, shape, tuple(map(np.reshape, self.arrays, storage.shapes(shape))))

    def edges(self, count: int) -> Stored:
        """Enough to print: more than `count` elements from both ends of each axis."""
        result = self
        for axis, length in enumerate(self.shape):
            unit = self.unit(axis)
            head, tail = (count // unit + 1) * unit, (length - count) // unit * unit
            if head < tail:
                result = result.taken(axis, np.r_[:head, tail:length])
        return result

    def _cut(self, view: str) -> CutError:
        return CutError(
            f"{view} would cut the blocks of this {self.storage.dtype} tensor of shape "
            f"{self.shape}; take whole blocks, or decode it first with np.asarray or af.cast"
        )


def _is_regrouping(given: tuple[int, ...], need: tuple[int, ...]) -> bool:
    """Whether `given` is `need`, perhaps with some axes split, or else with some joined."""
    if len(given) == len(need) or math.prod(given) != math.prod(need):
        return given == need
    cuts = [{math.prod(shape[:k]) for k in range(len(shape) + 1)} for shape in (given, need)]
    return cuts[0] <= cuts[1] or cuts[1] <= cuts[0]
