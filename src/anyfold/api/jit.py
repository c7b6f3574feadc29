"""`af.jit` and `af.compile`: users' own programs, callable on arrays."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeAlias, overload

from anyfold import dtypes, ir
from anyfold.api.arguments import describe, geometries
from anyfold.api.inspection import Kernel
from anyfold.api.operands import require_shallow
from anyfold.api.outlines import filled, holds_arrays, is_ir, is_setting, operand_names, outline_of
from anyfold.api.parameters import Signature, Weak, trace
from anyfold.api.results import Results
from anyfold.api.specialiser import Specialiser, then, with_shortcuts
from anyfold.api.tensor import Argument
from anyfold.dtypes import DataType
from anyfold.ir.operands import in_format
from anyfold.ops.blocks import Storage
from anyfold.passes.infer_types import infer_types
from anyfold.passes.pipeline import Pass
from anyfold.passes.specialise import bind_dimensions, specialise

_Split: TypeAlias = tuple[Hashable, Sequence[Any]]

_ONLY_ARRAYS = None
"""The options of a call whose arguments are all positional, and none of them static."""


class Compiled(Specialiser):
    """A program that can be called on arrays. It compiles on first use for each kind of argument.

    Called on IR, it builds IR, so that programs can use each other.
    """

    __slots__ = ("__call__",)  # each has its own builtin, with no Python method in between
    __call__: Callable[..., Any]
    __name__: str

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        static: Iterable[str] = (),
        target: ir.Target | str = "llvm",
        passes: Iterable[Pass] = (),
    ) -> None:
        self.__name__ = getattr(function, "__name__", type(function).__name__)
        super().__init__(self.__name__, self._trace, target, passes)
        self._options: dict[str, Any] = {"target": target, "passes": self._passes}
        self._function, self.__signature__ = function, inspect.signature(function)
        parameters = self.__signature__.parameters.values()
        self._names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._static = frozenset([static] if isinstance(static, str) else static)
        if unknown := self._static - self.__signature__.parameters.keys():
            raise ValueError(f"{self.__name__} has no parameter {min(unknown)!r} to make static")
        self._static_places = {*self._static, *map(self._place, self._static)}
        call = with_shortcuts(self.prepare_call, self._has_static_array)
        vars(Compiled)["__call__"].__set__(self, call)  # a subclass's method may hide the slot

    def prepare_call(self, /, *args: Any, **keywords: Any) -> Any:
        """The Call for these arguments; or, for IR, the function's value."""
        if (split := self._split(args, keywords)) is None:
            return self._function(*args, **keywords)
        return self.prepare(*split, weak=True)

    def specialize(self, *args: Any, **keywords: Any) -> Kernel:
        """What a call with these arguments would run."""
        require_shallow((*args, *keywords.values()))
        if (split := self._split(args, keywords)) is None:
            raise TypeError("specialize takes arrays, not IR")
        arguments = describe(split[1], weak=True)[0]
        return Kernel(self, self.program(split[0], arguments), arguments)

    def __repr__(self) -> str:
        return f"<Compiled {self.__name__}({', '.join(self.__signature__.parameters)})>"

    def __reduce__(self) -> Any:
        """By name if it decorates a module's function, which then has no name of its own."""
        if getattr(sys.modules.get(self.__module__), self.__name__, None) is self:
            return self.__name__
        return functools.partial(jit, static=self._static, **self._options), (self._function,)

    def _place(self, name: str) -> int | str:
        return self._names.index(name) if name in self._names else name

    def _has_static_array(self, args: Sequence[Any], keywords: dict[str, Any]) -> bool:
        """PyTorch's tensors are hashable, so one may be static, and is then passed as it is."""
        if not self._static:
            return False
        given = (*enumerate(args), *keywords.items())
        return any(holds_arrays(value) for place, value in given if place in self._static_places)

    def _split(self, args: Sequence[Any], keywords: dict[str, Any]) -> _Split | None:
        """The options and the run-time operands of a call; or None if it is a call on IR.

        The options have each argument's position or keyword, and its outline.
        """
        if not (keywords or self._static or any(map(is_setting, map(type, args)))):
            return _ONLY_ARRAYS, args
        options: list[tuple[Any, ...]] = []
        operands: list[Any] = []
        for place, value in (*enumerate(args), *keywords.items()):
            if is_ir(value):
                return None
            static = place in self._static_places
            options.append((place, outline_of(value, operands, static=static)))
        return tuple(options), operands

    def _trace(self, signature: Signature, options: Any) -> Any:
        entries = options or [(position, None) for position in range(len(signature))]
        names = [name for place, each in entries for name in operand_names(each, self._name(place))]

        def build(*operands: ir.Expr) -> Any:
            remaining = iter(operands)
            values = {place: filled(outline, remaining) for place, outline in entries}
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
        run = super()._runner(options, *arguments)
        function = self.program(options, arguments).function
        if not isinstance(function.body, Results):
            return run
        shapes = [geometry.shape for geometry in geometries(arguments)]
        lengths = bind_dimensions([param.type for param in function.params], shapes)
        assemble = function.body.assembler(lengths)
        return then(run, assemble)


class _CompiledFunction(Compiled):
    """An ir.Function, whose parameters may be passed by name too."""

    def __init__(self, function: ir.Function, **options: Any) -> None:
        def compiled(*args: Any) -> ir.Expr:
            return ir.call(function, *args)

        super().__init__(compiled, **options)
        self._declared, self._ir = function, _without_tuple_params(function)
        self._names = [param.name for param in self._ir.params]

    def __repr__(self) -> str:
        return f"<Compiled {self._declared.type}>"

    def __reduce__(self) -> Any:
        return functools.partial(compile, **self._options), (self._declared,)

    def _split(self, args: Sequence[Any], keywords: dict[str, Any]) -> _Split | None:
        params = self._declared.params
        if keywords:
            if sorted(keywords) != sorted(later := [param.name for param in params[len(args) :]]):
                raise TypeError(f"the function's remaining parameters are {later}")
            args = [*args, *map(keywords.get, later)]
        if any(map(is_ir, args)):
            return None
        if self._ir is not self._declared:
            args = _tensors_in(tuple(args), ir.TupleType([param.type for param in params]))
        return _ONLY_ARRAYS, args

    def _trace(self, signature: Signature, options: None) -> ir.Function:
        function = specialise(self._ir, self._argument_types(signature))
        if not ir.rules.is_known(function.body.type):  # it may turn out to be block-scaled
            function = infer_types(function)
        body = Results.of(function.body)
        if body is not function.body:
            function = ir.Function(function.params, body)
        if all(given.form is None for given in signature):
            return function

        def build(*operands: ir.Expr) -> ir.Expr:
            body: ir.Expr = ir.apply(function, list(map(_converted, operands, function.params)))
            return body

        declared = zip(signature, function.params, strict=True)
        return trace(self._names, tuple(x._replace(shape=p.shape) for x, p in declared), build)

    def _argument_types(self, signature: Signature) -> list[ir.Type]:
        """A Python number, or a block-scaled tensor, takes on its parameter's dtype."""
        declared = [getattr(param.type, "dtype", None) for param in self._ir.params]
        pairs = list(zip(signature, [*declared, *[None] * len(signature)], strict=False))
        bound = {of: given.dtype for given, of in pairs if of is not None and given.form is None}
        types: list[ir.Type] = []
        for (shape, dtype, form), of in pairs:
            if form is Weak.NUMBER:
                dtype = of if isinstance(of, DataType) else bound.get(of, dtype)
            elif isinstance(form, Storage) and form.blocks:
                dtype = dtypes.float64 if of is dtypes.float64 else dtypes.float32
            types.append(ir.TensorType(shape, dtype))
        return types


def _without_tuple_params(function: ir.Function) -> ir.Function:
    """`function` with a parameter for each tensor in its tuples."""
    params: list[ir.Var] = []

    def spread(param: ir.Var) -> ir.Expr:
        if not isinstance(param.type, ir.TupleType):
            params.append(param)
            return param
        fields = enumerate(param.type.fields)
        return ir.Tuple([spread(ir.Var(f"{param.name}[{k}]", field)) for k, field in fields])

    body = function.body
    for param in function.params:
        if (value := spread(param)) is not param:
            body = ir.Let(param, value, body)
    return function if body is function.body else function.replace(params=params, body=body)


def _tensors_in(value: Any, declared: ir.Type) -> list[Any]:
    if not isinstance(declared, ir.TupleType):
        return [value]
    if not isinstance(value, tuple) or len(value) != len(declared.fields):
        raise TypeError(f"expected arguments of type {declared}")
    return [x for pair in zip(value, declared.fields, strict=True) for x in _tensors_in(*pair)]


def _converted(operand: ir.Expr, param: ir.Var) -> ir.Expr:
    if type(operand) is not ir.Number:
        return operand.astype(param.dtype)
    if operand.dtype.is_float and not param.dtype.is_float:
        raise TypeError(f"{param.name} has type {param.type}, but its argument is a Python float")
    return in_format(operand, param.dtype)


def compile(
    function: ir.Function, *, target: ir.Target | str = "llvm", passes: Iterable[Pass] = ()
) -> Compiled:
    """Make an IR function callable on arrays of any shape that fits its parameters.

    `passes` are functions from Function to Function. They run once types are known.
    """
    if not isinstance(function, ir.Function):
        raise TypeError(f"compile takes an ir.Function, not {function!r:.60}; jit takes Python's")
    return _CompiledFunction(function, target=target, passes=passes)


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

    Arrays, tuples that hold arrays, and numbers are arguments of the kernel. Strings, dtypes,
    bools, None, other tuples and the parameters named in `static` reach the function as they are,
    and each value compiles anew.
    """
    if function is None:
        return functools.partial(jit, **options)
    if not callable(function) or isinstance(function, ir.Expr):
        raise TypeError(f"jit takes a Python function, not {function!r:.60}; compile takes IR")
    return functools.update_wrapper(Compiled(function, **options), function, updated=())
