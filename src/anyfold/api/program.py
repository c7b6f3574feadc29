"""A function that is fitted to dtypes and ranks, and so is ready for arrays of any size."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from anyfold import ir
from anyfold.api.kernels import Nest
from anyfold.api.placement import WORKSPACE, Placer
from anyfold.api.plan import Plan
from anyfold.backend.machine import compiling
from anyfold.interpreter import Interpreter
from anyfold.passes.contents import outside_folds
from anyfold.passes.drop_shape_checks import checks_only_shapes, drop_shape_checks
from anyfold.passes.layout import Strided
from anyfold.passes.pipeline import Pass, Stages, run_passes, tensor_passes, typing_passes
from anyfold.passes.specialise import bind_dimensions
from anyfold.passes.tuples import flatten, nest_like
from anyfold.runtime import cache
from anyfold.runtime.fingerprint import fingerprint


class Geometry(NamedTuple):
    """All that a plan knows of an array."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def strided(self, buffer: int) -> Strided:
        strides = tuple([s if n != 1 else 0 for n, s in zip(self.shape, self.strides, strict=True)])
        size, ones = self.dtype.itemsize, (1,) * len(strides)
        return Strided(
            buffer, 0, self.shape, strides, ones, size, size > 1 and not self.dtype.isnative
        )


class _Outline(ir.ExprMutator):
    """Moves the scalar code of each Map into a Nest, and leaves only its types behind."""

    def __init__(self) -> None:
        self.nests: dict[ir.Map, Nest] = {}

    def visit_map(self, node: ir.Map) -> ir.Map:
        params = [ir.Var(param.name, param.type) for param in node.function.params]
        signature = ir.Function(params, _placeholder(node.function.body))
        outline = node.replace(function=signature, operands=list(map(self, node.operands)))
        self.nests[outline] = Nest(node)
        return outline


def _placeholder(value: ir.Expr) -> ir.Expr:
    """Variables with the types of `value`, in the same nest of Tuples."""
    variables = (ir.Var("result", leaf.type) for leaf in flatten(value))
    return cast(ir.Expr, nest_like(value, variables))


class _Variant:
    """The hopeful or the careful form of a program: all that planning needs, and little more."""

    def __init__(self, typed: ir.Function, fused: ir.Function) -> None:
        nodes = outside_folds(typed.body)
        self.shape_checks = [(n.condition, n.error) for n in nodes if checks_only_shapes(n)]
        self.declared, self.returned = typed.params, _placeholder(typed.body)
        outline = _Outline()
        self.params, self.results = fused.params, flatten(outline(fused.body))
        self.nests = outline.nests
        self.sources = []  # the Map that fills each result, and the field
        for result in self.results:
            source = result.value if isinstance(result, ir.View) else result
            assert isinstance(source, ir.TupleGetItem) and isinstance(source.tuple_value, ir.Map)
            self.sources.append((source.tuple_value, source.index))


class Program:
    """The function that `write` gives, which is not even called if the disk cache knows it."""

    def __init__(
        self,
        write: Callable[[], ir.Function],
        target: ir.Target,
        extra_passes: Sequence[Pass] = (),
    ) -> None:
        self._write, self.target, self.extra_passes = write, target, extra_passes
        self._function: ir.Function | None = None
        self._typed: ir.Function | None = None
        self._variants: dict[bool, _Variant] = {}

    @property
    def function(self) -> ir.Function:
        with compiling():
            if self._function is None:
                self._function = self._write()
            return self._function

    @property
    def typed(self) -> ir.Function:
        with compiling():
            if self._typed is None:
                self._typed = run_passes(self.function, typing_passes(self.extra_passes))
            return self._typed

    def stages(self) -> Stages:
        stages: Stages = {"input": self.function}
        run_passes(
            self.function, [*typing_passes(self.extra_passes), *tensor_passes(self.target)], stages
        )
        return stages

    def place(
        self, arrays: Sequence[Geometry], *, careful: bool = False
    ) -> tuple[Placer, list[Strided]]:
        """Where everything goes for these arguments, and where the results are."""
        variant = self._variant(careful)
        params = variant.declared
        shapes, names = [array.shape for array in arrays], [param.name for param in params]
        lengths = bind_dimensions([param.type for param in params], shapes, names)
        for condition, failure in variant.shape_checks:  # even if there is nothing to compute
            if not Interpreter({}, lengths).run(condition):
                raise failure.exception(failure.message)
        strided = [array.strided(buffer) for buffer, array in enumerate(arrays, WORKSPACE + 1)]
        arguments = dict(zip(variant.params, strided, strict=True))
        placer = Placer(variant.nests, arguments, lengths, variant.sources)
        return placer, [placer(result) for result in variant.results]

    def plan(self, arrays: Sequence[Geometry], *, careful: bool = False) -> Plan:
        placer, places = self.place(arrays, careful=careful)
        retry = functools.partial(self.plan, arrays, careful=True)
        return Plan(placer, places, self._variant(careful).returned, retry, self.target)

    def _variant(self, careful: bool) -> _Variant:
        def find_key() -> bytes | None:
            """From the recipe; or, if that has a user's code in it, from the IR that it writes."""
            rest = self.target, self.extra_passes, careful
            return fingerprint((self._write, rest)) or fingerprint((self.function, rest))

        def fuse() -> _Variant:
            passes = tensor_passes(self.target, careful=careful)
            return _Variant(self.typed, run_passes(drop_shape_checks(self.typed), passes))

        if careful not in self._variants:
            with compiling():
                if careful not in self._variants:
                    self._variants[careful] = cache.remembered(find_key, fuse)
        return self._variants[careful]
