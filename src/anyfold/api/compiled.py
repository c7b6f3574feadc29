"""Functions that compile themselves for the arguments they are called with."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeAlias

from anyfold import datatype, dtypes, ir
from anyfold.api.operands import Array, as_operand
from anyfold.api.program import Geometry, Program
from anyfold.backend.machine import emit, host_target
from anyfold.dtypes import DataType
from anyfold.passes.pipeline import Pass, Stages
from anyfold.passes.specialise import specialise
from anyfold.runtime.dispatch import Dispatcher

_PLANS_KEPT = 1024

Signature: TypeAlias = tuple[ir.TensorType, ...]
Argument: TypeAlias = tuple[DataType | None, Any, tuple[int, ...], tuple[int, ...]]
"""A format if NumPy's dtype does not tell it; then that dtype, the shape and the strides."""

_all_compiled: weakref.WeakSet[Compiled] = weakref.WeakSet()


class Compiled:
    """A program that can be called on arrays. It compiles on first use for each kind of argument.

    `write(signature, options)` gives the function for arguments of those types. Its dimensions
    are names, or 1.
    """

    def __init__(
        self,
        name: str,
        write: Callable[[Signature, Any], ir.Function],
        target: ir.Target | str = "llvm",
        passes: Iterable[Pass] = (),
    ) -> None:
        self._write, self._target, self._passes = write, _check_target(target), tuple(passes)
        self._programs: Dispatcher[Any] = Dispatcher(
            name, self._build, lambda signature: True, lambda options: True
        )
        self._check_dtype: Dispatcher[Any] = Dispatcher(name, lambda dtype: bool, dtypes.NUMBERS)
        self.runner = functools.lru_cache(maxsize=_PLANS_KEPT)(self._runner)
        _all_compiled.add(self)

    def __call__(self, *args: Any) -> Any:
        return self.call(None, args)

    def call(self, options: Hashable, args: Sequence[Any]) -> Any:
        arguments, arrays = _describe(args)
        return self.runner(options, *arguments)(*arrays)

    def specialize(self, *args: Any) -> Kernel:
        """What a call with these arguments would run."""
        arguments, _ = _describe(args)
        return Kernel(self, self._program(None, arguments), [Geometry(*a[1:]) for a in arguments])

    def forget(self) -> None:
        self._programs.clear()
        self.runner.cache_clear()

    def _runner(self, options: Hashable, *arguments: Argument) -> Callable[..., Any]:
        return self._program(options, arguments).plan([Geometry(*a[1:]) for a in arguments]).run

    def _program(self, options: Hashable, arguments: Sequence[Argument]) -> Program:
        types, names = [], dict[tuple[int, int], str]()
        for position, (form, held, shape, _) in enumerate(arguments):
            dtype = form or dtypes.dtype(held)
            self._check_dtype.lookup(dtype)
            # Axes that broadcasting will match share a name, which lets their loops fuse.
            dims = [
                1
                if length == 1
                else names.setdefault((axis, length), f"n{position}_{axis + len(shape)}")
                for axis, length in enumerate(shape, -len(shape))
            ]
            types.append(ir.TensorType(tuple(dims), dtype))
        program: Program = self._programs(tuple(types), options)
        return program

    def _build(self, signature: Signature, options: Hashable) -> Callable[[], Program]:
        target = host_target() if self._target is None else self._target
        program = Program(self._write(signature, options), target, self._passes)
        return lambda: program


class Kernel:
    """A function as compiled for certain arguments, open to inspection."""

    def __init__(self, function: Compiled, program: Program, arrays: Sequence[Geometry]) -> None:
        self._function, self._program = function, program
        self._launches = program.place(arrays)[0].launches

    def __call__(self, *args: Any) -> Any:
        return self._function(*args)

    def _modules(self, stages: Stages | None = None) -> list[str]:
        target = self._program.target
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
        """The machine code of each loop nest."""
        target = self._program.target
        return "\n".join(emit(text, target, assembly=True).decode() for text in self._modules())


def _describe(args: Sequence[Any]) -> tuple[list[Argument], list[Array]]:
    arguments, arrays = [], []
    for value in args:
        form, (array,) = as_operand(value)
        arguments.append((form, array.dtype, array.shape, array.strides))
        arrays.append(array)
    return arguments, arrays


def _check_target(target: ir.Target | str) -> ir.Target | None:
    """None stands for this machine."""
    if isinstance(target, ir.Target) and target.kind == "llvm":
        return target
    if target != "llvm":
        raise ValueError(f"cannot compile for {target!r}: a target is 'llvm' or a Target for a CPU")
    return None


def _forget_all() -> None:
    for each in list(_all_compiled):
        each.forget()


datatype.on_change(_forget_all)


def compile(
    function: ir.Function, *, target: ir.Target | str = "llvm", passes: Iterable[Pass] = ()
) -> Compiled:
    """Make an IR function callable on arrays of any shape that fits its parameters.

    `passes` are functions from Function to Function. They run once types are known.
    """
    if not isinstance(function, ir.Function):
        raise TypeError(f"compile takes an ir.Function, not {function!r:.60}; jit takes Python's")

    def write(signature: Signature, options: None) -> ir.Function:
        shapes = [tuple(1 if n == 1 else 2 for n in each.shape) for each in signature]  # type: ignore[union-attr]
        types = [ir.TensorType(s, each.dtype) for s, each in zip(shapes, signature, strict=True)]
        return specialise(function, types)

    return Compiled("a compiled function", write, target, passes)


def jit(
    function: Callable[..., Any] | None = None,
    *,
    target: ir.Target | str = "llvm",
    passes: Iterable[Pass] = (),
) -> Any:
    """Compile a Python function of arrays, by running it once on IR variables."""
    if function is None:
        return functools.partial(jit, target=target, passes=passes)
    names = list(inspect.signature(function).parameters)

    def write(signature: Signature, options: None) -> ir.Function:
        params = [ir.Var(names[min(k, len(names) - 1)], each) for k, each in enumerate(signature)]
        return ir.Function(params, ir.as_expr(function(*params)))

    return functools.update_wrapper(Compiled(function.__name__, write, target, passes), function)
