"""Fit a function to the dtypes and ranks of real arguments.

    fn <T, S>(x: Tensor[S, T], y: Tensor[S, T], z: Tensor[(n, 2), T])

called on float32 arrays of shapes (5, 1), (5, 1) and (1, 2) becomes

    fn (x: Tensor[(x.0, 1), float32], y: Tensor[(x.0, 1), float32], z: Tensor[(n, 2), float32])

Lengths stay names, so that one compilation serves all shapes. Only an unnamed length of 1 is
kept, because it broadcasts. `bind_dimensions` checks each real shape against the result.
"""

from __future__ import annotations

from collections.abc import Sequence

from anyfold import ir
from anyfold.ir.dimensions import dimension_names
from anyfold.ir.types import evaluate_dim
from anyfold.ir.unify import fresh_holes, substitute
from anyfold.passes.refusals import require_limits


def specialise(function: ir.Function, arg_types: Sequence[ir.Type]) -> ir.Function:
    """`function` with no type parameters or holes in its signature.

    The result depends only on the arguments' dtypes, their ranks, and which lengths are 1.
    """
    params = function.params
    if len(arg_types) != len(params):
        names = ", ".join(param.name for param in params)
        raise TypeError(f"the function takes ({names}), but got {len(arg_types)} arguments")
    annotations = tuple(param.type for param in params)
    unknowns = fresh_holes([*function.type_params, *ir.free_variables(ir.TupleType(annotations))])
    taken = dimension_names(*annotations)
    solver = ir.Solver()
    for param, given in zip(params, arg_types, strict=True):
        ir.check_kinds(param.type)
        expected = _forget_numbers(substitute(param.type, unknowns))
        try:
            solver.unify(expected, _forget_lengths(given, param.name, taken))
        except ir.IRTypeError:
            raise ir.IRTypeError(
                f"the parameter {param.name} has type {param.type}, but its argument is {given}"
            ) from None
    if not unknowns:
        return function
    solver.require(substitute(function.type_constraints, unknowns))
    found = {variable: solver.resolve(hole) for variable, hole in unknowns.items()}
    result: ir.Function = ir.bind(require_limits(function).replace(type_params=()), found)
    return result


def _forget_numbers(type_: ir.Type) -> ir.Type:
    """`type_` with holes for its fixed lengths: a wrong length is for `bind_dimensions` to find."""
    if not isinstance(type_, ir.TensorType) or not isinstance(type_.shape, tuple):
        return type_
    shape = [ir.IncompleteType(ir.TypeKind.DIM) if type(n) is int else n for n in type_.shape]
    return ir.TensorType(tuple(shape), type_.dtype)


def _forget_lengths(type_: ir.Type, stem: str, taken: set[str]) -> ir.Type:
    """`type_` with a new name for each length other than 1."""
    if not isinstance(type_, ir.TensorType) or not isinstance(type_.shape, tuple):
        return type_
    shape: list[ir.Dim] = []
    for axis, length in enumerate(type_.shape):
        name = f"{stem}.{axis}"
        while name in taken:
            name += "'"
        taken.add(name)
        shape.append(1 if length == 1 else name)
    return ir.TensorType(tuple(shape), type_.dtype)


def bind_dimensions(
    param_types: Sequence[ir.Type], shapes: Sequence[Sequence[int]], names: Sequence[str] = ()
) -> dict[str, int]:
    """The length that the arguments' shapes give each named dimension of a specialised function.

    Raises ValueError where a shape does not fit. `names` are the parameters', for its message.
    """
    lengths: dict[str, int] = {}
    to_check = []
    for position, (type_, shape) in enumerate(zip(param_types, shapes, strict=True)):
        label = names[position] if names else f"parameter {position}"
        declared = getattr(type_, "shape", ())
        if len(declared) != len(shape):
            raise ValueError(f"{label} has type {type_}, but its argument has shape {tuple(shape)}")
        for axis, (extent, length) in enumerate(zip(declared, shape, strict=True)):
            if isinstance(extent, str) and extent not in lengths:
                lengths[extent] = length
            else:  # afterwards, because a later argument may give an expression's names
                to_check.append((label, axis, extent, length))
    for label, axis, extent, length in to_check:
        expected = evaluate_dim(extent, lengths)
        if length != expected:
            meaning = expected if isinstance(extent, int) else f"{extent} = {expected}"
            raise ValueError(f"axis {axis} of {label} has length {length}, but must be {meaning}")
    return lengths
