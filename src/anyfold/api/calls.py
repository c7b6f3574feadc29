"""How an array function is called: its program is built if given IR, else compiled and run."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from anyfold import datatype, ir
from anyfold.api.compiled import Specialiser
from anyfold.api.outputs import deliver, formats_of
from anyfold.api.parameters import Signature, trace
from anyfold.api.tensor import Argument

Build: TypeAlias = Callable[..., ir.Expr]

SETTINGS = frozenset({"axis", "keepdims", "dtype", "acc", "nan", "ddof", "indices"})
"""The options that a kernel is specialised on. The others are its arguments."""

_SHORTCUTS_KEPT = 4096


def _write(signature: Signature, options: Any) -> ir.Function:
    build, names, settings = options
    fixed = {key: value for key, _, value in settings}
    return trace(names, signature, lambda *xs: build(**dict(zip(names, xs, strict=True)), **fixed))


_programs = Specialiser("anyfold", _write)


@functools.lru_cache(maxsize=_SHORTCUTS_KEPT, typed=True)
def _options(build: Build, names: tuple[str, ...], /, **settings: Any) -> Any:
    # With their types, since 1 and 1.0 are equal but only one of them is an axis.
    return (
        build,
        names,
        tuple([(key, type(settings[key]), settings[key]) for key in sorted(settings)]),
    )


@functools.lru_cache(maxsize=_SHORTCUTS_KEPT, typed=True)
def shortcut(
    build: Build, names: tuple[str, ...], /, *arguments: Argument, **settings: Any
) -> Callable[..., Any]:
    """What `run` would run for operands with these names and arguments, in one look-up."""
    return _programs.runner(_options(build, names, **settings), *arguments)


datatype.on_change(shortcut.cache_clear)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def run(build: Build, operands: Mapping[str, Any], **settings: Any) -> Any:
    """`build(**operands, **settings)`. Operands that are None are left out."""
    given = {name: value for name, value in operands.items() if value is not None}
    for value in given.values():
        if isinstance(value, ir.Expr):
            return build(**{name: ir.as_expr(each) for name, each in given.items()}, **settings)
    for key, value in settings.items():
        if type(value) in (list, tuple):
            settings[key] = _frozen(value)
    return _programs.call(_options(build, tuple(given), **settings), list(given.values()))


def run_reduction(
    build: Build, data: dict[str, Any], options: dict[str, Any], **settings: Any
) -> Any:
    """Like `run`, for `data` that may be masked, and with the `options` that the user gave."""
    operands, masks = {}, []
    for name, value in data.items():
        if value is None:
            raise TypeError(f"{name} must be an array, not None")
        if type(value) is not np.ndarray and isinstance(value, np.ndarray):
            masks += [value.mask] if np.ma.is_masked(value) else []  # type: ignore[attr-defined]
            value = np.asarray(value)
        operands[name] = value
    if masks:
        operands["mask"] = functools.reduce(np.logical_or, masks)
    operands["where"] = options.pop("where", None)
    operands["initial"] = options.pop("initial", None)
    out = options.pop("out", None)
    for name in ("alpha", "beta"):
        factor = options.pop(name, None)
        if isinstance(factor, numbers.Real):  # one kernel serves whole factors and others
            factor = None if name == "beta" and factor == 0 else np.float64(factor)
        operands[name] = factor
    if not SETTINGS.issuperset(options):
        raise TypeError(f"unexpected keyword argument {min(options.keys() - SETTINGS)!r}")
    settings |= options
    if out is None:
        return run(build, operands, **settings)
    if any(isinstance(value, ir.Expr) for value in operands.values()):
        raise TypeError("out= has no meaning in IR, where a reduction is a value")
    settings["out_dtype"] = formats_of(out)
    if operands["beta"] is not None:
        operands["previous"] = out[0] if isinstance(out, tuple) else out
    return deliver(run(build, operands, **settings), out)
