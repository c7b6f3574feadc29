"""How an array function is called: its program is built if given IR, else compiled and run."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from anyfold import ir, ops
from anyfold.api.dask import is_dask, unmasked
from anyfold.api.outputs import deliver, formats_of
from anyfold.api.parameters import Signature, trace
from anyfold.api.specialiser import Specialiser
from anyfold.ops.reductions import Axis, Reduction
from anyfold.runtime.shortcuts import Call

Build: TypeAlias = Callable[..., ir.Expr]

# The options that a kernel is specialised on. The others are its arguments.
_SETTINGS = frozenset({"axis", "keepdims", "dtype", "acc", "nan", "ddof", "indices"})
_OPTIONS_KEPT = 1024


def _write(signature: Signature, options: Any) -> ir.Function:
    build, names, settings = options
    fixed = {key: value for key, _, value in settings}
    return trace(names, signature, lambda *xs: build(**dict(zip(names, xs, strict=True)), **fixed))


_programs = Specialiser("anyfold", _write)


@functools.lru_cache(maxsize=_OPTIONS_KEPT, typed=True)
def _options(build: Build, names: tuple[str, ...], /, **settings: Any) -> Any:
    # With their types, since 1 and 1.0 are equal but only one of them is an axis.
    return (
        build,
        names,
        tuple([(key, type(settings[key]), settings[key]) for key in sorted(settings)]),
    )


def call_reduction(reduction: Reduction, x: Any, axis: Axis, options: Any) -> Call | ir.Expr:
    return _prepare_reduction(ops.reduce, {"x": x}, options, reduction=reduction, axis=axis)


def call_product(build: Build, a: Any, b: Any, options: Any) -> Call | ir.Expr:
    return _prepare_reduction(build, {"a": a, "b": b}, options)


def _frozen(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def prepare(build: Build, operands: Mapping[str, Any], **settings: Any) -> Call | ir.Expr:
    """`build(**operands, **settings)`, as IR or as a Call. Operands that are None are left out."""
    given = {name: value for name, value in operands.items() if value is not None}
    for key, value in settings.items():
        if type(value) in (list, tuple, np.ndarray):
            settings[key] = _frozen(value)
    for value in given.values():
        if isinstance(value, ir.Expr):
            return build(**{name: ir.as_expr(each) for name, each in given.items()}, **settings)
    return _programs.prepare(_options(build, tuple(given), **settings), list(given.values()))


def _prepare_reduction(
    build: Build, data: dict[str, Any], options: dict[str, Any], **settings: Any
) -> Call | ir.Expr:
    """Like `prepare`, for `data` that may be masked, and with the `options` that the user gave."""
    operands, masks = {}, []
    for name, value in data.items():
        if value is None:
            raise TypeError(f"{name} must be an array, not None")
        if type(value) is not np.ndarray and isinstance(value, np.ndarray):
            masks += [value.mask] if np.ma.is_masked(value) else []  # type: ignore[attr-defined]
            value = np.asarray(value)
        elif is_dask(value):
            value, own = unmasked(value)
            masks += own
        operands[name] = value
    if masks:
        operands["mask"] = functools.reduce(np.logical_or, masks)
    operands["where"] = options.pop("where", None)
    operands["initial"] = options.pop("initial", None)
    out = options.pop("out", None)
    alpha, beta = options.pop("alpha", None), options.pop("beta", None)
    if isinstance(alpha, numbers.Real) and not isinstance(alpha, float):
        alpha = np.float64(alpha)  # one kernel serves whole factors and others
    if isinstance(beta, numbers.Real):  # a copy, as the call does not serve for every value
        beta = np.float64(beta) if beta else None
    operands |= {"alpha": alpha, "beta": beta}
    if not _SETTINGS.issuperset(options):
        raise TypeError(f"unexpected keyword argument {min(options.keys() - _SETTINGS)!r}")
    settings |= options
    if out is None:
        return prepare(build, operands, **settings)
    if any(isinstance(value, ir.Expr) for value in operands.values()):
        raise TypeError("out= has no meaning in IR, where a reduction is a value")
    if any(map(is_dask, operands.values())):
        raise TypeError("out= cannot take a lazy result; use dask.array.store(result, out)")
    settings["out_dtype"] = formats_of(out)
    if operands["beta"] is not None:
        operands["previous"] = out[0] if isinstance(out, tuple) else out
    call = prepare(build, operands, **settings)
    assert isinstance(call, Call)
    run = call.runner
    return Call(lambda *arrays: deliver(run(*arrays[:-1]), arrays[-1]), [*call.operands, out])
