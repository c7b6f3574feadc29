"""Functions that compile themselves for the arguments they are called with."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from anyfold import datatype, dtypes, ir
from anyfold.api.arguments import describe, geometries
from anyfold.api.dask import is_dask
from anyfold.api.devices import check_target, choose_target
from anyfold.api.operands import adopt, require_shallow
from anyfold.api.parameters import Signature, signature_of
from anyfold.api.program import Program
from anyfold.api.pytorch import is_torch, to_torch
from anyfold.api.results import map_nested
from anyfold.api.tensor import Argument, Tensor
from anyfold.datatype.revisions import revision
from anyfold.passes.pipeline import Pass
from anyfold.runtime.dispatch import Dispatcher
from anyfold.runtime.launcher import Runner
from anyfold.runtime.recall import is_number
from anyfold.runtime.shortcuts import Call, Shortcuts

_Function = TypeVar("_Function", bound=Callable[..., Any])

_PLANS_KEPT = 1024
_NESTS = tuple, list, dict

_all_specialisers: weakref.WeakSet[Specialiser] = weakref.WeakSet()


def _check_passes(passes: Iterable[Pass]) -> tuple[Pass, ...]:
    if not isinstance(passes, Iterable) or not all(map(callable, listed := tuple(passes))):
        raise TypeError(f"passes= is a list of functions from IR to IR, not {passes!r:.60}")
    return listed


class Specialiser:
    """Keeps a program for each signature and set of options, and a plan for each geometry.

    `write(signature, options)` gives the program's function. It is called only if the disk cache
    does not know the outcome, so it must depend on nothing else.
    """

    def __init__(
        self,
        name: str,
        write: Callable[[Signature, Any], ir.Function],
        target: ir.Target | str = "llvm",
        passes: Iterable[Pass] = (),
    ) -> None:
        self._write, self._target, self._passes = write, check_target(target), _check_passes(passes)
        self._programs: Dispatcher[Any] = Dispatcher(name, self._build, *[lambda key: True] * 4)
        self._check_dtype: Dispatcher[Any] = Dispatcher(name, lambda dtype: bool, dtypes.NUMBERS)
        self.runner = functools.lru_cache(_PLANS_KEPT)(lambda _, *key: self._runner(*key))
        _all_specialisers.add(self)

    def prepare(self, options: Hashable, args: Sequence[Any], *, weak: bool = False) -> Call:
        if any(map(is_dask, args)):
            from anyfold.api.dask.graphs import call_lazily  # which imports Dask

            program_for = functools.partial(self.program, options)
            return Call(functools.partial(call_lazily, program_for, weak=weak), args)
        arguments, operands, has_torch = describe(args, weak=weak)
        runner = self.runner(revision(), options, *arguments)
        runner = then(runner, _all_to_torch) if has_torch else runner
        if numbers := [k for k, operand in enumerate(operands) if is_number(operand)]:
            runner = functools.partial(_with_numbers_as_arrays, runner, numbers)
        return Call(runner, operands)

    def program(self, options: Hashable, arguments: Sequence[Argument]) -> Program:
        signature = signature_of(arguments)
        for parameter in signature:
            self._check_dtype.lookup(parameter.dtype)
        target = choose_target(self._target, geometries(arguments))
        program: Program = self._programs(revision(), target, signature, options)
        return program

    def forget(self) -> None:
        self._programs.clear()
        self.runner.cache_clear()

    def _runner(self, options: Hashable, *arguments: Argument) -> Callable[..., Any]:
        """A function of the arguments' arrays, which gives the result."""
        program, arrays = self.program(options, arguments), geometries(arguments)
        if program.target.is_gpu:
            from anyfold.api.gpu.plan import GpuPlan  # which most processes never need

            return GpuPlan(program, arrays).run
        run: Callable[..., Any] = program.plan(arrays).run
        return run

    def _build(
        self, revision: int, target: ir.Target, signature: Signature, options: Hashable
    ) -> Callable[[], Program]:
        program = Program(functools.partial(self._write, signature, options), target, self._passes)
        return lambda: program


def then(runner: Callable[..., Any], function: Callable[[Any], Any]) -> Callable[..., Any]:
    """A runner that gives `function` of what `runner` gives."""
    if isinstance(runner, Runner):
        native: Callable[..., Any] = runner.then(function)
        return native
    return lambda *arrays: function(runner(*arrays))


def _with_numbers_as_arrays(runner: Callable[..., Any], places: list[int], *operands: Any) -> Any:
    arrays = list(operands)
    for place in places:
        arrays[place] = np.asarray(arrays[place])
    return runner(*arrays)


def _has_out(args: Sequence[Any], keywords: dict[str, Any]) -> bool:
    """The caller's own `out` is the result, and must not be converted."""
    return "out" in keywords


def with_shortcuts(
    prepare: Callable[..., Any], needs_originals: Callable[..., bool] = _has_out, **shown: str
) -> Callable[..., Any]:
    """A builtin that runs the Call that `prepare` gives, and skips it for like arguments.

    Shortcuts know only NumPy's arrays and Tensors. With other libraries' arrays, the call is made
    again on views of them, unless it `needs_originals`.
    """

    @functools.wraps(prepare)
    def prepare_or_adopt(*args: Any, **keywords: Any) -> Any:
        require_shallow(values := (*args, *keywords.values()) if keywords else args)
        foreign: list[Any] = []
        values = values if needs_originals(args, keywords) else adopt(values, foreign)
        if not foreign:
            return prepare(*args, **keywords)
        if keywords:
            keywords = dict(zip(keywords, values[len(args) :], strict=True))
        result = call(*values[: len(args)], **keywords)
        return _all_to_torch(result) if any(map(is_torch, foreign)) else result

    call = Shortcuts(prepare_or_adopt, Tensor, ("argument", "arrays"), **shown).builtin
    return call


def array_function(prepare: _Function) -> _Function:
    """`with_shortcuts(prepare)`, under the name, signature and docstring of `prepare`."""
    params = inspect.signature(prepare).parameters.values()
    bare = inspect.Signature([param.replace(annotation=param.empty) for param in params])
    name, text = prepare.__name__, inspect.cleandoc(prepare.__doc__ or "")
    return cast(_Function, with_shortcuts(prepare, name=name, doc=f"{name}{bare}\n--\n\n{text}"))


def _all_to_torch(result: Any) -> Any:
    return map_nested(to_torch, result) if isinstance(result, _NESTS) else to_torch(result)


def _forget_all() -> None:
    for each in list(_all_specialisers):
        each.forget()


datatype.on_change(_forget_all)
