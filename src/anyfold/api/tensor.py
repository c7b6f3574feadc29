"""Arrays in formats that NumPy does not have."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

import anyfold  # for `cast`, which returns Tensors and so is reached at call time
from anyfold import dtypes
from anyfold.api.gpu.arrays import GpuArray, on_gpu
from anyfold.api.stored import Array, CutError, Stored
from anyfold.datatype import registry
from anyfold.dtypes import DataType, DTypeLike
from anyfold.formats import Block
from anyfold.ops.blocks import Storage

Argument: TypeAlias = tuple[Any, ...]
"""All that a call's plan knows of an operand.

First comes its format or Storage, or None if its array's dtype tells it. Then come the dtype, shape
and strides of each array. The first array has the operand's own shape.
"""

# Importing ml_dtypes takes a while, so only names that may be its own are looked up there.
_ML_DTYPES_NAME = re.compile(r"bfloat16|float[468]_e\dm\d\w*|u?int[124]")


def numpy_dtype(dtype: DataType) -> np.dtype[Any] | None:
    """The dtype that NumPy or ml_dtypes has for a format, if either has one."""
    if not dtype.is_custom:
        return dtype.numpy
    if not _ML_DTYPES_NAME.fullmatch(dtype.name):
        return None
    import ml_dtypes

    scalar_type = getattr(ml_dtypes, dtype.name, None)
    return None if scalar_type is None else np.dtype(scalar_type)


def values_of(codes: Array, dtype: DataType) -> Array | Tensor:
    """Codes as an array of their format: NumPy's own where it has one, or a GPU library's."""
    if isinstance(codes, GpuArray):
        return codes.as_library_array(dtype) if codes.holds(dtype) else Tensor(codes, dtype)
    if (known := numpy_dtype(dtype)) is None or (dtype.is_custom and not codes.dtype.isnative):
        return Tensor(codes, dtype)
    return codes.view(known if codes.dtype.isnative else known.newbyteorder())


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: compare(np.asarray(self), other)


class Tensor:
    """Codes in some format. `np.asarray(tensor)` and `float(tensor)` give their exact values.

    `af.cast` and `af.from_bits` make Tensors. Views share memory with them, as in NumPy.
    """

    __slots__ = ("_stored", "argument", "arrays")
    _stored: Stored | None  # None for plain codes, which are made often and must be made fast
    argument: Argument
    arrays: tuple[Array, ...]  # those that a kernel is given

    def __init__(self, codes: Array, dtype: DTypeLike) -> None:
        of = dtype if type(dtype) is DataType else dtypes.dtype(dtype)
        if type(of) is Block:
            raise TypeError(f"{of} needs scales as well as codes; use af.from_bits")
        held = codes.dtype
        if held.kind != "u" or held.itemsize != of.itemsize:
            raise TypeError(f"the codes of {of} are {of.unsigned}, not {held}")
        self._stored, self.arrays = None, (codes,)
        self.argument = of, held, codes.shape, codes.strides

    @staticmethod
    def described(argument: Argument, codes: Array) -> Tensor:
        """Plain codes whose `argument` is already known, as a plan knows that of its output."""
        self = object.__new__(Tensor)
        self._stored, self.arrays, self.argument = None, (codes,), argument
        return self

    @staticmethod
    def of(stored: Stored) -> Tensor:
        """The Tensor that is held in these arrays."""
        storage, shape, arrays = stored
        if storage.is_plain:
            return Tensor(arrays[0], storage.dtype)
        self = object.__new__(Tensor)
        described = [part for x in arrays for part in (x.dtype, x.shape, x.strides)]
        if storage.packed_axis is not None:
            # Bytes do not tell whether the length is odd. An array that is never read does.
            described[:0] = arrays[0].dtype, shape, (0,) * len(shape)
            arrays = arrays[0], *arrays
        self._stored, self.arrays, self.argument = stored, arrays, (storage, *described)
        return self

    @property
    def stored(self) -> Stored:
        """The arrays behind the values, and how they are laid out."""
        return self._stored or Stored(Storage(self.argument[0]), self.argument[2], self.arrays)

    @property
    def dtype(self) -> DataType:
        """The format of the values, not that of their codes."""
        return self.stored.storage.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the values. Packed codes have a smaller one."""
        return self.stored.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes of the codes and the scales."""
        return sum(math.prod(array.shape) * array.itemsize for array in self.stored.arrays)

    @property
    def codes(self) -> Array:
        """The codes as unsigned integers. Packed ones lie two to a byte."""
        return self.arrays[0]

    @property
    def scales(self) -> Array | Tensor | None:
        """The scale of each block, in the scale's format, with as many axes as the values."""
        if not isinstance(block := self.dtype, Block):
            return None
        return values_of(self.stored.arrays[1], block.scale)

    @property
    def tensor_scale(self) -> np.float32 | None:
        """The factor of all the values, in a format such as nvfp4 that has one."""
        codes = self.stored.arrays[2:]
        return np.uint32(codes[0].item()).view(np.float32) if codes else None

    @property
    def packing(self) -> str:
        """Which half of a byte holds the first of two codes: "low_first", "high_first", "none"."""
        storage = self.stored.storage
        if storage.packed_axis is None:
            return "none"
        return "high_first" if storage.high_first else "low_first"

    @property
    def T(self) -> Tensor:
        return self.transpose()

    def transpose(self, *axes: Any) -> Tensor:
        """The axes in the given order, or reversed. Blocks turn with them."""
        order = normalize_axis_tuple(_sequence(axes) or range(self.ndim)[::-1], self.ndim)
        if len(order) != self.ndim:
            raise ValueError(f"the axes {order} do not match the shape {self.shape}")
        return Tensor.of(self.stored.rearranged(order))

    def reshape(self, *shape: Any) -> Tensor:
        """The same values in another shape, without a copy where strides allow."""
        outline = np.broadcast_to(False, self.shape).reshape(_sequence(shape))
        return self._view(
            lambda stored: stored.reshaped(outline.shape), lambda x: x.reshape(outline.shape)
        )

    def __getitem__(self, key: Any) -> Tensor:
        return self._view(lambda stored: stored.indexed(key), lambda x: _index(x, key))

    def _view(
        self, of_blocks: Callable[[Stored], Stored], of_codes: Callable[[Array], Array]
    ) -> Tensor:
        if self.stored.storage.is_plain:
            return Tensor(of_codes(self.codes), self.dtype)
        try:
            return Tensor.of(of_blocks(self.stored))
        except CutError:
            if isinstance(self.dtype, Block):
                raise
        return Tensor(of_codes(anyfold.bits(self.astype(self.dtype))), self.dtype)  # unpacked

    def copy(self) -> Tensor:
        """The same values, in memory of their own."""
        return Tensor.of(self.stored._replace(arrays=tuple(x.copy() for x in self.stored.arrays)))

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.copy()

    __copy__ = copy

    def astype(self, dtype: DTypeLike, **options: Any) -> Any:
        """`af.cast(self, dtype, **options)`."""
        return anyfold.cast(self, dtype, **options)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("decoding a Tensor makes a copy; af.bits gives its codes without one")
        exact = dtypes.float64
        if self.dtype.is_integer and not exact.limits.covers(self.dtype.limits):
            exact = self.dtype.signed if self.dtype.min < 0 else self.dtype.unsigned
        decoded = self.astype(exact)
        return np.asarray(on_gpu(decoded) or decoded, dtype)

    def tolist(self) -> Any:
        """The exact values, as nested lists of Python numbers."""
        return np.asarray(self).tolist()

    def item(self) -> Any:
        """The one value, as a Python number."""
        if self.size != 1:
            raise TypeError(f"a Tensor of shape {self.shape} is not a single number")
        return np.asarray(self).item()

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __bool__(self) -> bool:
        return bool(self.item())

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a Tensor with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __hash__ = None  # type: ignore[assignment]

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __repr__(self) -> str:
        options = np.get_printoptions()
        is_long = self.size > options["threshold"]
        shown = Tensor.of(self.stored.edges(options["edgeitems"])) if is_long else self
        if not all(map(_is_readable, self.stored.storage.factors)):
            return f"Tensor(codes={self.codes!r}, shape={self.shape}, dtype={self.dtype})"
        values = np.array2string(
            np.asarray(shown), separator=", ", prefix="Tensor(", threshold=0 if is_long else None
        )
        shape = f", shape={self.shape}" if is_long or not self.size else ""
        return f"Tensor({values}{shape}, dtype={self.dtype})"

    def __reduce__(self) -> tuple[Any, ...]:
        from anyfold.api.definitions import describe, restore  # that module is built on this one

        return restore, (describe(self.stored, with_code=True), self.stored.arrays)


def _is_readable(dtype: DataType) -> bool:
    return not dtype.is_custom or registry.value_type(dtype) is not None


def _sequence(given: Sequence[Any]) -> Sequence[Any]:
    """The arguments of a method that takes several integers, or one sequence of them."""
    if len(given) == 1 and isinstance(given[0], Sequence | None):
        return given[0] or ()
    return given


def _index(codes: Array, key: Any) -> Array:
    """`codes[key]`; but a single element is still a view."""
    parts = key if isinstance(key, tuple) else (key,)
    return codes[parts if any(part is ... for part in parts) else (*parts, ...)]
