"""Random well-typed programs, with arguments for them. A seed decides everything.

A program is a list of steps, each a Python function of the values so far. So one that was chosen
by looking at types can be traced again on variables that have none, for inference to work out.
Rounding is kept out of every sum that a later step reads, so results can be compared by value.
"""

import math
import random
from typing import NamedTuple

import numpy as np

import anyfold as af
from anyfold import ir
from anyfold.interpreter import interpret
from anyfold.ir import Option
from anyfold.ir.types import evaluate_dim

FORMATS = (
    "bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "int4", "float16", "float32",
    "float32", "float32", "float64", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float_e5m7",
    "posit8", "posit16",
)  # fmt: skip
SMALL_LENGTHS = (2, 3, 4, 5, 8, 9, 17)
LARGE_LENGTHS = (2, 3, 8, 31, 64, 70, 257, 1100)
MOST_ELEMENTS = 3000
AWKWARD = (0.0, -0.0, math.inf, -math.inf, math.nan, 1e30, -1e-30, 127.5)

build = ir.build
ARITHMETIC = (build.add, build.subtract, build.multiply, build.divide, build.floor_divide)
COMPARISONS = (build.less, build.less_equal, build.greater, build.equal, build.not_equal)
LOGIC = (build.bitwise_and, build.bitwise_or, build.bitwise_xor)
UNARY = (ir.abs, build.negative, ir.sqrt, ir.floor, ir.isnan)
ELEMENTARY = (ir.exp, ir.log, ir.log1p, ir.tanh, ir.sigmoid, ir.erf, ir.rsqrt)


def _greater_option(a, b):
    return ir.match(
        (a, b),
        {
            (Option.some, Option.some): lambda x, y: Option.some(ir.maximum(x, y)),
            (Option.none, ...): lambda other: other,
            (..., "_"): lambda other: other,
        },
    )


GREATEST_ODD = af.Reducer(
    "greatest_odd",
    identity=Option.none(),
    lift=lambda v: ir.if_else(v % 2 == 1, Option.some(v), Option.none()),
    combine=_greater_option,
    finish=lambda s: ir.match(s, {Option.some: lambda v: v, Option.none: lambda: 0}),
)
CHECKSUM = af.Reducer(
    "checksum", identity=0, lift=lambda v, index: v * (index + 1), combine=lambda a, b: a + b
)
IN_ORDER = af.Reducer("in_order", identity=0, combine=lambda a, b: a * 3 + b, order="sequential")


class Case(NamedTuple):
    """The function returns a tuple of exact results, and a tuple of those that depend on order."""

    function: ir.Function
    args: list


def generate(seed, steps=5, lengths=SMALL_LENGTHS):
    writer = _Writer(random.Random(seed), lengths)
    shapes = writer.shapes()
    formats = [writer.choice(FORMATS) for _ in shapes]
    params = [ir.Var(f"x{k}", ir.TensorType(shape, formats[k])) for k, shape in enumerate(shapes)]
    body = writer.block(params, writer.randint(1, steps))
    values = body(params)
    exact = [-1, *writer.sample(range(len(values)), writer.randint(0, 1))]
    inexact = [writer.rounding_reduction(values) for _ in range(writer.choice([0, 0, 0, 0, 1, 2]))]
    args = [writer.array(param) for param in params]
    if writer.random() < 0.4:
        params = [ir.Var(param.name) for param in params]
    values = body(params)
    results = [values[k] for k in exact], [step(values) for step in inexact if step]
    return Case(ir.Function(params, ir.as_expr(results)), args)


def _broadcasts_to(shape, whole):
    pairs = zip(shape[::-1], whole[::-1], strict=False)
    return len(shape) <= len(whole) and all(own in (1, other) for own, other in pairs)


def _meet(a, b):
    return all(1 in (m, n) or m == n for m, n in zip(a[::-1], b[::-1], strict=False))


def _on_grid(x, dtype):
    """Small whole numbers, whose sums are exact in any order."""
    return (x.astype("int8") % 16).astype(dtype)


class _Writer:
    """Each of `STEPS` looks at the values so far, and gives a step or None."""

    def __init__(self, source, lengths):
        self.random, self.choice = source.random, source.choice
        self.randint, self.sample = source.randint, source.sample
        self.lengths = {name: self.choice(lengths) for name in "abc"}
        while math.prod(self.lengths.values()) > MOST_ELEMENTS:
            self.lengths[self.choice("abc")] = self.choice(lengths[:3])
        if self.random() < 0.05:
            self.lengths[self.choice("abc")] = 0
        self.depth = 0

    def shapes(self):
        whole = tuple("abc"[: self.choice([1, 2, 2, 2, 3])])
        others = [whole[self.randint(0, len(whole)) :] for _ in range(self.randint(0, 2))]
        return [whole, *[tuple(self.choice([n, n, 1]) for n in shape) for shape in others]]

    def real(self, shape):
        return [evaluate_dim(extent, self.lengths) for extent in shape]

    def array(self, param):
        """Values of the parameter's type, in one of several layouts."""
        source = np.random.default_rng(self.randint(0, 2**32))
        order = source.permutation(param.ndim)
        steps = [self.choice([1, 1, 1, -1, 2]) for _ in order]
        shape = [self.real(param.shape)[axis] * abs(steps[axis]) for axis in order]
        values = source.normal(0, self.choice([1, 4, 50]), shape)
        if self.random() < 0.3:
            values = np.where(source.random(shape) < 0.1, source.choice(AWKWARD, shape), values)
        element = ir.Var("element", "float64")
        codes = ir.Function([element], element.astype(param.dtype))
        held = np.array(interpret(codes, values), order="C")
        view = held.transpose(np.argsort(order))[(*(slice(None, None, n) for n in steps), ...)]
        return af.from_bits(view, param.dtype) if param.dtype.is_custom else view

    def block(self, values, length):
        """A function from values like these to a longer list."""
        steps, values = [], list(values)
        while len(steps) < length:
            kinds = self.STEPS + self.NESTING * (
                self.depth == 0 or (self.depth == 1 and self.random() < 0.4)
            )
            if (step := self.choice(kinds)(self, values)) is None:
                continue
            value = step(values)
            if value.ndim <= 4 and math.prod(self.real(value.shape)) <= MOST_ELEMENTS:
                steps.append(step)
                values.append(value)

        def run(given):
            known = list(given)
            for step in steps:
                known.append(step(known))
            return known

        return run

    def pick(self, values, fits=lambda value: True):
        """The position of a value that fits. Recent ones are likelier, so that chains form."""
        positions = [k for k, value in enumerate(values) if fits(value)]
        return self.choice(positions + positions[-2:] * 2) if positions else None

    def pair(self, values):
        a = self.pick(values)
        return a, self.pick(values, lambda value: _meet(value.shape, values[a].shape))

    def binary(self, values):
        (a, b), constant = self.pair(values), self.choice([None, None, 0, 1, 3, 0.5])
        dtype = values[a].dtype
        choices = (*COMPARISONS, ir.minimum, ir.maximum)
        if not dtype.is_bool:
            choices += (*ARITHMETIC * 2, build.remainder)
        if not dtype.is_float and constant != 0.5:
            choices += LOGIC + (build.left_shift, build.right_shift) * dtype.is_integer
        operation = self.choice(choices)
        if constant is not None:
            return lambda v: operation(v[a], constant)
        if dtype.is_custom or values[b].dtype.is_custom or values[b].dtype.is_float:
            return lambda v: operation(v[a], v[b].astype(dtype))
        return lambda v: operation(v[a], v[b])

    def unary(self, values):
        # The interpreter fuses every multiply_add, as a processor without FMA cannot.
        operation = self.choice(UNARY + ELEMENTARY * af.host_target().has_fma)
        a = self.pick(values, lambda value: not value.dtype.is_bool)
        return None if a is None else lambda v: operation(v[a])

    def cast(self, values):
        a, to = self.pick(values), af.dtype(self.choice(FORMATS))
        if to.is_float and "posit" not in to.name and self.random() < 0.3:
            rounding = self.choice(list(ir.Rounding))
            return lambda v: af.cast(v[a], to, rounding=rounding)
        return lambda v: v[a].astype(to)

    def where(self, values):
        (a, b), compare = self.pair(values), self.choice(COMPARISONS)
        dtype = values[a].dtype
        return lambda v: ir.where(compare(v[b], 1), v[a], v[b].astype(dtype))

    def transpose(self, values):
        a = self.pick(values)
        order = self.sample(range(values[a].ndim), values[a].ndim)
        return lambda v: v[a].transpose(order)

    def index(self, values):
        a, key = self.pick(values), []
        for length in self.real(values[a].shape):
            bounds = [self.choice([None, None, None, 1, 2, -1, -2]) for _ in range(2)]
            part = slice(*bounds, self.choice([1, 1, -1, 2, -3]))
            if length > 2:
                key += self.choice([[part], [part], [self.randint(-2, 1)], [slice(None), None]])
            else:
                key.append(self.choice([slice(None), slice(None, None, -1)]))
        return lambda v: v[a][tuple(key)]

    def reshape(self, values):
        a = self.pick(values)
        size = math.prod(self.real(values[a].shape))
        length = self.choice([n for n in (1, 2, 3, 4, 8) if size % n == 0])
        shape = self.choice([(-1,), (-1, length), (length, -1)])
        return lambda v: v[a].reshape(shape)

    def reduced(self, values):
        """A value that is not empty, and axes to reduce."""
        a = self.pick(values, lambda value: value.ndim and all(self.real(value.shape)))
        if a is None:
            return None, None
        rank = values[a].ndim
        some = tuple(self.sample(range(rank), self.randint(1, rank)))
        return a, self.choice([None, -1, -1, 0, some])

    def exact_reducer(self):
        name = self.choice(["min", "max", "argmax", "argmin", "any", "count_nonzero"])
        grid = self.choice(["int8", "int32", "float32", "float64", "bfloat16", "float8_e4m3fn"])
        total, own = self.choice(["sum", "norm1"]), self.choice([GREATEST_ODD, CHECKSUM, IN_ORDER])
        emulated = self.choice(["bfloat16", af.Accumulator("float16", order="pairwise"), "exact"])
        return self.choice(
            [
                lambda x, **how: af.reduce(name, x, **how),
                lambda x, **how: af.reduce(name, x, **how),
                lambda x, **how: af.max(x.astype("float32"), nan="omit", **how),
                lambda x, **how: af.reduce("min", x, indices=True, **how)[0],
                lambda x, **how: af.reduce(total, _on_grid(x, grid), **how),
                lambda x, **how: af.sum(_on_grid(x, grid), where=x > 1, **how),
                lambda x, **how: af.reduce(own, x.astype("int64"), **how),
                lambda x, **how: af.sum(x.astype("float32"), acc=emulated, **how),
            ]
        )

    def reduction(self, values):
        (a, axis), keepdims = self.reduced(values), self.random() < 0.5
        if a is None:
            return None
        reduce = self.exact_reducer()
        return lambda v: reduce(v[a], axis=axis, keepdims=keepdims)

    def normalise(self, values):
        """Reduce, and broadcast back."""
        a, axis = self.reduced(values)
        if a is None:
            return None
        dtype = values[a].dtype
        reduce, join = self.exact_reducer(), self.choice([build.add, build.multiply])
        return lambda v: join(v[a], reduce(v[a], axis=axis, keepdims=True).astype(dtype))

    def dot(self, values):
        (a, b), dtype = self.pair(values), self.choice(["int8", "float32", "bfloat16"])
        if not (values[a].ndim and values[a].shape[-1:] == values[b].shape[-1:]):
            return None
        return lambda v: af.dot(_on_grid(v[a], dtype), _on_grid(v[b], dtype))

    def checked(self, values):
        """A Check that fails only in an arm that is not taken."""
        a, limit = self.pick(values), self.randint(0, 3)

        def step(v):
            count = af.count_nonzero(v[a])
            inner = ir.check(count > limit, ValueError, "untaken", v[a])
            return ir.if_else(count > limit, inner, v[a] * v[a])

        return step

    def rounding_reduction(self, values):
        a, axis = self.reduced(values)
        name = self.choice(["mean", "var", "norm2", "logsumexp"])
        dtype = self.choice(["float32", "float64", "bfloat16"])
        return None if a is None else lambda v: af.reduce(name, _on_grid(v[a], dtype), axis)

    def condition(self, values):
        a, limit = self.pick(values), self.randint(0, 5)
        return lambda v: af.count_nonzero(v[a] > 1) % 6 >= limit

    def update(self, values, model):
        """A function of `values` and of a value like `model`, which gives another like it."""
        self.depth += 1
        body = self.block([*values, model], self.randint(1, 2))
        self.depth -= 1
        result, dtype = body([*values, model])[-1], model.dtype
        fit = (lambda x: x) if _broadcasts_to(result.shape, model.shape) else af.count_nonzero
        return lambda v, x: x + fit(body([*v, x])[-1]).astype(dtype)

    def let(self, values):
        a = self.pick(values)
        update = self.update(values, values[a])
        return lambda v: ir.let((v[0], v[a]), lambda pair: update(v, pair[1]))

    def branch(self, values):
        a, condition = self.pick(values), self.condition(values)
        update = self.update(values, values[a])
        return lambda v: ir.if_else(condition(v), (update(v, v[a]), 1), (v[a], 2))[0]

    def call(self, values):
        a = self.pick(values)
        update = self.update(values, values[a])
        twice = ir.function(lambda f, x: f(f(x)))
        return lambda v: _typed(twice(ir.function(lambda x: update(v, x)), v[a]), v[a])

    def reference(self, values):
        a, condition = self.pick(values), self.condition(values)
        update = self.update(values, values[a])

        def body(v, cell):
            write = ir.write(cell, update(v, ir.read(cell)))
            return ir.sequence(ir.if_else(condition(v), write, ()), write, ir.read(cell))

        return lambda v: ir.ref(v[a], lambda cell: body(v, cell))

    def match(self, values):
        a, condition = self.pick(values), self.condition(values)
        update = self.update(values, values[a])
        return lambda v: ir.match(
            ir.if_else(condition(v), Option.some(v[a]), Option.none()),
            {Option.some: lambda x: update(v, x), Option.none: lambda: v[a]},
        )

    STEPS = (
        binary, binary, binary, unary, cast, where, transpose, index, index, reshape, reduction,
        reduction, normalise, normalise, dot, checked,
    )  # fmt: skip
    NESTING = (let, branch, call, reference, match)


def _typed(value, model):
    """`value`, whose type is yet to be inferred, under a name with the type of `model`."""
    name = ir.Var("result", model.type if ir.rules.is_known(model.type) else None)
    return ir.Let(name, value, name)
