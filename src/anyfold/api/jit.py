"""`af.jit` and `af.compile`: users' own programs, callable on arrays."""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Sequence
from types import NoneType
from typing import Any, overload

import numpy as np

from anyfold import dtypes, ir
from anyfold.api.compiled import Kernel, Specialiser, describe, geometries
from anyfold.api.parameters import Parameter, Signature, Weak, trace
from anyfold.api.pytorch import to_torch
from anyfold.api.results import Results
from anyfold.api.tensor import Argument
from anyfold.dtypes import DataType
from anyfold.formats import Format
from anyfold.ops.blocks import Storage
from anyfold.passes.infer_types import infer_types
from anyfold.passes.pipeline import Pass
from anyfold.passes.specialise import bind_dimensions, specialise
from anyfold.reducers import Reducer

_SETTING_TYPES = (NoneType, bool, str, tuple, type, enum.Enum, np.dtype, DataType, Format, Reducer)
_ONLY_ARRAYS = None
"""The options of a call whose arguments are all positional, and none of them static."""


class Compiled(Specialiser):
    """A program that can be called on arrays. It compiles on first use for each kind of argument.

    Called on IR, it builds IR, so that programs can use each other.
    """

    __name__: str

    def __init__(
        self,
        function: Callable[..., Any],
        static: Iterable[str] = (),
        target: ir.Target | str = "llvm",
        passes: Iterable[Pass] = (),
    ) -> None:
        self.__name__ = getattr(function, "__name__", type(function).__name__)
        super().__init__(self.__name__, self._trace, target, passes)
        self._function, self._signature = function, inspect.signature(function)
        parameters = self._signature.parameters.values()
        self._names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._static = frozenset([static] if isinstance(static, str) else static)
        if unknown := self._static - self._signature.parameters.keys():
            raise ValueError(f"{self.__name__} has no parameter {min(unknown)!r} to make static")
        self._static_places = {*self._static, *map(self._place, self._static)}

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if not (keywords or self._static):
            arguments: list[Argument] = []
            for x in args:
                if type(x) is not np.ndarray:
                    break
                arguments.append((None, x.dtype, x.shape, x.strides))
            else:
                return self.runner(_ONLY_ARRAYS, *arguments)(*args)
        if (split := self._split(args, keywords)) is None:
            return self._function(*args, **keywords)
        arguments, arrays, has_torch = describe(split[1], weak=True)
        result = self.runner(split[0], *arguments)(*arrays)
        return to_torch(result) if has_torch else result

    def specialize(self, *args: Any, **keywords: Any) -> Kernel:
        """What a call with these arguments would run."""
        if (split := self._split(args, keywords)) is None:
            raise TypeError("specialize takes arrays, not IR")
        arguments = describe(split[1], weak=True)[0]
        return Kernel(self, self.program(split[0], arguments), arguments)

    def __repr__(self) -> str:
        return f"<Compiled {self.__name__}({', '.join(self._signature.parameters)})>"

    def _place(self, name: str) -> int | str:
        return self._names.index(name) if name in self._names else name

    def _split(self, args: Sequence[Any], keywords: dict[str, Any]) -> tuple[Any, list[Any]] | None:
        """The options and the run-time operands of a call; or None if it is a call on IR.

        The options have each argument's position or keyword; for a static one, its value too.
        """
        options: list[tuple[Any, ...]] = []
        operands = []
        for place, value in (*enumerate(args), *keywords.items()):
            if place in self._static_places or _is_setting(type(value)):
                options.append((place, value, _identity(value)))
            elif isinstance(value, ir.Expr):
                return None
            else:
                options.append((place,))
                operands.append(value)
        is_plain = len(operands) == len(options) and not keywords
        return _ONLY_ARRAYS if is_plain else tuple(options), operands

    def _trace(self, signature: Signature, options: Any) -> Any:
        entries = options or [(position,) for position in range(len(signature))]
        places = [place for place, *setting in entries if not setting]
        names = [self._name(place) for place in places]

        def build(*operands: ir.Expr) -> Any:
            given = dict(zip(places, operands, strict=True))
            values = {place: setting[0] if setting else given[place] for place, *setting in entries}
            args = [value for place, value in values.items() if isinstance(place, int)]
            keywords = {place: value for place, value in values.items() if isinstance(place, str)}
            try:
                return self._function(*args, **keywords)
            except TypeError as error:
                numbers = [n for n, x in zip(names, operands, strict=True) if type(x) is ir.Number]
                if numbers:
                    error.add_note(
                        f"(a number is known only at run time, unless it is named in "
                        f"af.jit(..., static={numbers}))"
                    )
                raise

        return trace(names, signature, lambda *operands: Results.of(build(*operands)))

    def _name(self, place: int | str) -> str:
        if isinstance(place, str):
            return place
        return self._names[place] if place < len(self._names) else f"argument{place}"

    def _runner(self, options: Hashable, *arguments: Argument) -> Callable[..., Any]:
        run, function = (
            super()._runner(options, *arguments),
            self.program(options, arguments).function,
        )
        if not isinstance(function.body, Results):
            return run
        shapes = [geometry.shape for geometry in geometries(arguments)]
        assemble = function.body.assembler(
            bind_dimensions([x.type for x in function.params], shapes)
        )
        return lambda *arrays: assemble(run(*arrays))


class _CompiledFunction(Compiled):
    """An ir.Function, behind a Python function with the same parameters."""

    def __init__(
        self, function: ir.Function, target: ir.Target | str, passes: Iterable[Pass]
    ) -> None:
        def compiled(*args: Any) -> ir.Expr:
            return ir.call(function, *args)

        super().__init__(compiled, (), target, passes)
        self._ir, self._names = function, [param.name for param in function.params]

    def __repr__(self) -> str:
        return f"<Compiled {self._ir.type}>"

    def _split(self, args: Sequence[Any], keywords: dict[str, Any]) -> tuple[Any, list[Any]] | None:
        later = self._names[len(args) :]
        if keywords and sorted(keywords) != sorted(later):
            raise TypeError(
                f"the function takes ({', '.join(self._names)}), not {sorted(keywords)}"
            )
        operands = [*args, *(keywords[name] for name in later if keywords)]
        return None if any(isinstance(x, ir.Expr) for x in operands) else (_ONLY_ARRAYS, operands)

    def _trace(self, signature: Signature, options: None) -> ir.Function:
        declared = [getattr(param.type, "dtype", None) for param in self._ir.params]
        pairs = list(zip(declared, signature, strict=False))
        bound = {of: given.dtype for of, given in pairs if of is not None and given.form is None}

        def type_of(of: Any, given: Parameter) -> ir.Type:
            """A Python number or a block-scaled tensor takes on its parameter's dtype."""
            dtype = given.dtype
            if given.form is Weak.NUMBER:
                dtype = of if isinstance(of, DataType) else bound.get(of, dtype)
            elif isinstance(given.form, Storage) and given.form.blocks:
                dtype = of if of is dtypes.float64 else dtypes.float32
            return ir.TensorType(given.shape, dtype)

        extra = [type_of(None, given) for given in signature[len(declared) :]]
        function = specialise(self._ir, [*(type_of(*pair) for pair in pairs), *extra])
        function = function if ir.rules.is_known(function.body.type) else infer_types(function)
        if all(given.form is None for given in signature):
            return (
                function.replace(body=Results.of(function.body), ret_type=None)
                if Results.has_blocks(function.body)
                else function
            )

        def build(*operands: ir.Expr) -> ir.Expr:
            values = [
                _converted(x, param.dtype)
                for x, param in zip(operands, function.params, strict=True)
            ]
            return Results.of(ir.apply(function, values))

        fitted = [
            given._replace(shape=x.shape)
            for given, x in zip(signature, function.params, strict=True)
        ]
        return trace(self._names, tuple(fitted), build)


def _converted(operand: ir.Expr, dtype: DataType) -> ir.Expr:
    if type(operand) is not ir.Number:
        return operand.astype(dtype)
    if operand.dtype.is_float and not dtype.is_float:
        raise TypeError(f"a Python float was given for a parameter of type {dtype}")
    return ir.operands.in_format(operand, dtype)


@functools.lru_cache(maxsize=256)
def _is_setting(kind: type) -> bool:
    """Whether values of this class are static, since they cannot be numbers or arrays."""
    if issubclass(kind, _SETTING_TYPES):
        return True
    is_data = hasattr(kind, "__array__") or hasattr(kind, "__len__") or hasattr(kind, "__float__")
    return not is_data and not issubclass(kind, ir.Expr)


def _identity(value: Any) -> Hashable:
    """What tells apart static values that are equal, as 1 and 1.0 are, or 0.0 and -0.0."""
    if isinstance(value, tuple):
        return tuple(map(_identity, value))
    if not isinstance(value, Hashable) or isinstance(value, ir.Expr):
        raise TypeError(
            f"a static argument must be hashable, and a tuple is static; pass arrays one by one, "
            f"not {value!r:.60}"
        )
    return type(value), value.hex() if isinstance(value, float) else None


def compile(
    function: ir.Function, *, target: ir.Target | str = "llvm", passes: Iterable[Pass] = ()
) -> Compiled:
    """Make an IR function callable on arrays of any shape that fits its parameters.

    `passes` are functions from Function to Function. They run once types are known.
    """
    if not isinstance(function, ir.Function):
        raise TypeError(f"compile takes an ir.Function, not {function!r:.60}; jit takes Python's")
    return _CompiledFunction(function, target, passes)


@overload
def jit(
    function: Callable[..., Any],
    *,
    static: Iterable[str] = (),
    target: ir.Target | str = "llvm",
    passes: Iterable[Pass] = (),
) -> Compiled: ...
@overload
def jit(
    *, static: Iterable[str] = (), target: ir.Target | str = "llvm", passes: Iterable[Pass] = ()
) -> Callable[[Callable[..., Any]], Compiled]: ...
def jit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a Python function of arrays, by running it once on IR variables.

    Arrays and numbers are arguments of the kernel. Strings, dtypes, bools, None, tuples and the
    parameters named in `static` reach the function as they are, and each value compiles anew.
    """
    if function is None:
        return functools.partial(jit, **options)
    if not callable(function) or isinstance(function, ir.Expr):
        raise TypeError(f"jit takes a Python function, not {function!r:.60}; compile takes IR")
    return functools.update_wrapper(Compiled(function, **options), function, updated=())
