"""A function that is fitted to dtypes and ranks, and so is ready for arrays of any size."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from anyfold import ir
from anyfold.api.kernels import Nest
from anyfold.api.placement import WORKSPACE, Placer
from anyfold.api.plan import Plan
from anyfold.interpreter import Interpreter
from anyfold.passes.fuse import flatten, nest_like
from anyfold.passes.layout import Strided
from anyfold.passes.pipeline import Pass, Stages, run_passes, tensor_passes, typing_passes
from anyfold.passes.specialise import bind_dimensions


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


class _Variant:
    """The hopeful or the careful form of a program, fused into nests."""

    def __init__(self, function: ir.Function) -> None:
        self.params = function.params
        nodes = ir.walk(function.body, lambda node: not isinstance(node, ir.Function))
        self.nests = {node: Nest(node) for node in nodes if isinstance(node, ir.Map)}
        self.results = flatten(function.body)
        self.sources = []  # the Map that fills each result, and the field
        for result in self.results:
            source = result.value if isinstance(result, ir.View) else result
            assert isinstance(source, ir.TupleGetItem) and isinstance(source.tuple_value, ir.Map)
            self.sources.append((source.tuple_value, source.index))


class Program:
    def __init__(
        self, function: ir.Function, target: ir.Target, extra_passes: Sequence[Pass] = ()
    ) -> None:
        self.function, self.target, self.extra_passes = function, target, extra_passes
        self.typed: ir.Function = run_passes(function, typing_passes(extra_passes))
        self._variants: dict[bool, _Variant] = {}
        nodes = ir.walk(self.typed.body, lambda node: not isinstance(node, ir.Fold))
        self._shape_checks = [node for node in nodes if _checks_only_shapes(node)]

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
        params = self.typed.params
        shapes, names = [array.shape for array in arrays], [param.name for param in params]
        lengths = bind_dimensions([param.type for param in params], shapes, names)
        for check in self._shape_checks:  # which fail even if there is no element to compute
            if not Interpreter({}, lengths).run(check.condition):
                raise check.error.exception(check.error.message)
        if careful not in self._variants:
            passes = tensor_passes(self.target, careful=careful)
            self._variants[careful] = _Variant(run_passes(self.typed, passes))
        variant = self._variants[careful]
        strided = [array.strided(buffer) for buffer, array in enumerate(arrays, WORKSPACE + 1)]
        arguments = dict(zip(variant.params, strided, strict=True))
        placer = Placer(variant.nests, arguments, lengths, variant.sources)
        return placer, [placer(result) for result in variant.results]

    def plan(self, arrays: Sequence[Geometry], *, careful: bool = False) -> Plan:
        placer, places = self.place(arrays, careful=careful)
        body = self.typed.body
        results = list(zip(places, [leaf.dtype for leaf in flatten(body)], strict=True))
        assemble = (
            functools.partial(nest_like, body, make=tuple) if isinstance(body, ir.Tuple) else None
        )
        retry = functools.partial(self.plan, arrays, careful=True)
        return Plan(placer, results, assemble, retry, self.target)


def _checks_only_shapes(node: ir.Node) -> TypeGuard[ir.Check]:
    if not isinstance(node, ir.Check) or not isinstance(node.condition.type, ir.PrimType):
        return False
    return not any(isinstance(each, ir.Var | ir.Reduce) for each in ir.walk(node.condition))
