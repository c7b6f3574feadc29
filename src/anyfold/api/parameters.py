"""The types of a call's arguments, and the IR values that stand for them in a program."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from anyfold import dtypes, ir
from anyfold.api.tensor import Argument
from anyfold.dtypes import DataType
from anyfold.ops import blocks
from anyfold.ops.blocks import Storage


class Weak(enum.Enum):
    NUMBER = "a Python number, which adopts the format of the operand that it meets"


class Parameter(NamedTuple):
    """`form` is None for an operand that is one array of its values. Dimensions are names, or 1."""

    shape: ir.Shape
    dtype: DataType
    form: Storage | Weak | None = None


Signature: TypeAlias = tuple[Parameter, ...]


def signature_of(arguments: Sequence[Argument]) -> Signature:
    """What a program is specialised on: formats, ranks, and which lengths are 1 or equal."""
    parameters, names = [], dict[tuple[int, int], str]()
    for position, (form, held, shape, *_) in enumerate(arguments):
        # Axes that broadcasting will match share a name, which lets their loops fuse.
        dims = tuple(
            1 if n == 1 else names.setdefault((axis, n), f"n{position}_{axis + len(shape)}")
            for axis, n in enumerate(shape, -len(shape))
        )
        if isinstance(form, DataType):
            parameters.append(Parameter(dims, form))
        else:
            dtype = form.factors[0] if isinstance(form, Storage) else dtypes.dtype(held)
            parameters.append(Parameter(dims, dtype, form))
    return tuple(parameters)


def trace(names: Sequence[str], signature: Signature, build: Callable[..., ir.Expr]) -> ir.Function:
    """A function with a parameter for each array, whose body is `build` of the operands."""
    declared = [_declare(name, each) for name, each in zip(names, signature, strict=True)]
    params = [param for own, _ in declared for param in own]
    return ir.Function(params, build(*(value for _, value in declared)))


def _declare(name: str, parameter: Parameter) -> tuple[list[ir.Var], ir.Expr]:
    shape, dtype, form = parameter
    whole = ir.Var(name, ir.TensorType(shape, dtype))
    if not isinstance(form, Storage):
        return [whole], whole if form is None else ir.Number(whole)
    parts = zip(blocks.PARTS, form.shapes(shape), (dtype.unsigned, *form.factors[1:]), strict=False)
    codes, *scales = [ir.Var(f"{name}.{part}", ir.TensorType(dims, of)) for part, dims, of in parts]
    outline = [] if form.packed_axis is None else [whole]
    return [*outline, codes, *scales], blocks.read(form, whole.shape, codes, scales)
