"""What a traced function returns, as tensors for a program to compute, and back again."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from attrs import frozen

from anyfold import ir
from anyfold.api.operands import codes_of
from anyfold.api.stored import Stored
from anyfold.api.tensor import Tensor
from anyfold.ir.node import node
from anyfold.ir.types import evaluate_dim
from anyfold.ops.blocks import Scaled, Storage


class _Blocks(NamedTuple):
    """The place of a block-scaled result."""

    storage: Storage
    shape: ir.Shape


@frozen(eq=False)
class _Outline:
    """A result with None for each tensor, wrapped so that passes do not look inside."""

    value: Any


@node
class Results(ir.Tuple):
    """The tensors of a result that is more than nested tuples of them."""

    outline: _Outline

    @staticmethod
    def of(returned: Any) -> ir.Expr:
        """A function's body that computes `returned`."""
        if returned is None:
            raise TypeError("the function returned None; a program must return its results")
        if _is_plain(returned):
            return ir.as_expr(returned)
        fields: list[ir.Expr] = []

        def take(value: Any) -> _Blocks | None:
            if not isinstance(value, Scaled):
                fields.append(ir.as_expr(value))
                return None
            fields.extend(reversed(value.arrays()))  # so that the scales are there for the codes
            return _Blocks(value.storage, value.shape)

        outline = _Outline(map_nested(take, returned))
        return Results(fields, outline)

    def assembler(self, lengths: Mapping[str, int]) -> Callable[[tuple[Any, ...]], Any]:
        """A function from the computed fields to the result, given the dimensions' lengths."""

        def measure(place: _Blocks | None) -> _Blocks | None:
            return place and place._replace(
                shape=tuple(evaluate_dim(n, lengths) for n in place.shape)
            )

        def fill(place: Any, fields: Iterator[Any]) -> Any:
            if place is None:
                return next(fields)
            arrays = [next(fields) for _ in place.storage.factors]
            codes = tuple(map(codes_of, reversed(arrays)))
            return Tensor.of(Stored(place.storage, place.shape, codes))

        def assemble(computed: tuple[Any, ...]) -> Any:
            fields = iter(computed)
            return map_nested(lambda place: fill(place, fields), outline)

        outline = map_nested(measure, self.outline.value)
        return assemble


def _is_plain(value: Any) -> bool:
    if type(value) is tuple or isinstance(value, ir.Tuple):
        return all(map(_is_plain, value))
    return not isinstance(value, Scaled | tuple | list | dict)


def map_nested(function: Callable[[Any], Any], value: Any) -> Any:
    """`function` of each leaf in a nest of tuples, lists and dicts."""
    if isinstance(value, dict):
        return {key: map_nested(function, each) for key, each in value.items()}
    if isinstance(value, _Blocks) or not isinstance(value, tuple | list | ir.Tuple):
        return function(value)
    make = list if isinstance(value, list) else getattr(value, "_make", tuple)
    return make([map_nested(function, each) for each in value])
