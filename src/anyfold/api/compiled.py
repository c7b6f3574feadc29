"""Functions that compile themselves for the arguments they are called with."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from anyfold import datatype, dtypes, ir
from anyfold.api import gpu_kernels
from anyfold.api.dask import is_dask
from anyfold.api.devices import Site, check_target, choose_target
from anyfold.api.gpu_plan import GpuPlan
from anyfold.api.operands import as_operand
from anyfold.api.parameters import Signature, Weak, signature_of
from anyfold.api.program import Geometry, Program
from anyfold.api.pytorch import is_torch, to_torch
from anyfold.api.results import map_nested
from anyfold.api.stored import Array
from anyfold.api.tensor import Argument, Tensor
from anyfold.backend.machine import emit
from anyfold.passes.pipeline import Pass, Stages
from anyfold.runtime.dispatch import Dispatcher
from anyfold.runtime.launcher import Runner
from anyfold.runtime.shortcuts import Call, Shortcuts

_PLANS_KEPT = 1024
_NUMBER_TYPES = {int: np.dtype(np.int64), float: np.dtype(np.float64)}

_all_to_torch = functools.partial(map_nested, to_torch)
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
        self._programs: Dispatcher[Any] = Dispatcher(
            name, self._build, lambda target: True, lambda signature: True, lambda options: True
        )
        self._check_dtype: Dispatcher[Any] = Dispatcher(name, lambda dtype: bool, dtypes.NUMBERS)
        self.runner = functools.lru_cache(maxsize=_PLANS_KEPT)(self._runner)
        _all_specialisers.add(self)

    def prepare(self, options: Hashable, args: Sequence[Any], *, weak: bool = False) -> Call:
        if any(map(is_dask, args)):
            from anyfold.api.dask.graphs import call_lazily  # which imports Dask

            program_for = functools.partial(self.program, options)
            return Call(functools.partial(call_lazily, program_for, weak=weak), args)
        arguments, arrays, has_torch = describe(args, weak=weak)
        runner = self.runner(options, *arguments)
        return Call(then(runner, _all_to_torch) if has_torch else runner, arrays)

    def program(self, options: Hashable, arguments: Sequence[Argument]) -> Program:
        signature = signature_of(arguments)
        for parameter in signature:
            self._check_dtype.lookup(parameter.dtype)
        target = choose_target(self._target, geometries(arguments))
        program: Program = self._programs(target, signature, options)
        return program

    def forget(self) -> None:
        self._programs.clear()
        self.runner.cache_clear()

    def _runner(self, options: Hashable, *arguments: Argument) -> Callable[..., Any]:
        """A function of the arguments' arrays, which gives the result."""
        program, arrays = self.program(options, arguments), geometries(arguments)
        plan = GpuPlan(program, arrays) if program.target.is_gpu else program.plan(arrays)
        run: Callable[..., Any] = plan.run
        return run

    def _build(
        self, target: ir.Target, signature: Signature, options: Hashable
    ) -> Callable[[], Program]:
        program = Program(functools.partial(self._write, signature, options), target, self._passes)
        return lambda: program


def then(runner: Callable[..., Any], function: Callable[[Any], Any]) -> Callable[..., Any]:
    """A runner that gives `function` of what `runner` gives."""
    if isinstance(runner, Runner):
        native: Callable[..., Any] = runner.then(function)
        return native
    return lambda *arrays: function(runner(*arrays))


def with_shortcuts(prepare: Callable[..., Any]) -> Callable[..., Any]:
    """A function that runs the Call that `prepare` gives, and skips it for like arguments."""
    return Shortcuts(prepare, Tensor, ("argument", "arrays")).call


class Kernel:
    """A function as compiled for certain arguments, open to inspection."""

    def __init__(
        self, function: Callable[..., Any], program: Program, arguments: Sequence[Argument]
    ) -> None:
        self._function, self._program = function, program
        self._site = Site.of(geometries(arguments))
        self._launches = program.place(geometries(arguments))[0].launches

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self._function(*args, **keywords)

    def __repr__(self) -> str:
        params = ", ".join(f"{x.name}: {x.type}" for x in self._program.function.params)
        name, nests = getattr(self._function, "__name__", "function"), len(self._launches)
        return f"<Kernel {name}({params}): {nests} loop nest{'s' * (nests != 1)}>"

    def _modules(self, stages: Stages | None = None) -> list[str]:
        target = self._program.target
        if target.is_gpu:
            return [gpu_kernels.llvm_text(x, self._site, target, stages) for x in self._launches]
        return [each.nest.to_llvm(each.layout, target, stages)[1].text for each in self._launches]

    @functools.cached_property
    def stages(self) -> Stages:
        """The IR after each pass, by the pass's name, in order."""
        stages = self._program.stages()
        self._modules(stages)
        return stages

    @functools.cached_property
    def llvm_ir(self) -> str:
        """The LLVM module of each loop nest."""
        return "\n".join(self._modules())

    @functools.cached_property
    def assembly(self) -> str:
        """The machine code of each loop nest. For a GPU, that is PTX."""
        target = self._program.target
        return "\n".join(emit(text, target, assembly=True).decode() for text in self._modules())


def describe(
    args: Sequence[Any], *, weak: bool = False
) -> tuple[list[Argument], list[Array], bool]:
    """What a plan is chosen by, the arrays that it runs on, and whether any was PyTorch's.

    With `weak`, a Python number has no format of its own.
    """
    arguments: list[Argument] = []
    arrays: list[Array] = []
    has_torch = False
    for value in args:
        if type(value) is not np.ndarray:
            if weak and (held := _NUMBER_TYPES.get(type(value))) is not None:
                arguments.append((Weak.NUMBER, held, (), ()))
                arrays.append(np.array(value, held))
                continue
            if type(value) is not Tensor:
                has_torch |= is_torch(value)
                value = as_operand(value)
            if isinstance(value, Tensor):
                arguments.append(value.argument)
                arrays += value.arrays
                continue
        arguments.append((None, value.dtype, value.shape, value.strides))
        arrays.append(value)
    return arguments, arrays, has_torch


def geometries(arguments: Sequence[Argument]) -> list[Geometry]:
    return [Geometry(*each[k : k + 3]) for each in arguments for k in range(1, len(each), 3)]


def _forget_all() -> None:
    for each in list(_all_specialisers):
        each.forget()


datatype.on_change(_forget_all)
