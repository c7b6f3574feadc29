"""The elementary functions against mpmath, with multiply_add fused and not."""

import functools
import itertools
import math

import numpy as np
import pytest
from mpmath import mp

from anyfold import ir
from anyfold.datatype.elementary import FUNCTIONS
from anyfold.datatype.elementary.exponential import ldexp
from anyfold.ir.evaluate import evaluate

# Each function's true value, and a plain one that is right at the special values.
REFERENCES = {
    "exp": (lambda x: mp.exp(min(max(x, -2000), 2000)), np.exp),
    "log": (mp.log, np.log),
    "log1p": (mp.log1p, np.log1p),
    "tanh": (mp.tanh, np.tanh),
    "sigmoid": (
        lambda x: 1 / (1 + mp.exp(-min(max(x, -2000), 2000))),
        lambda x: 1 / (1 + np.exp(-x)),
    ),
    "erf": (lambda x: mp.erf(min(max(x, -10), 10)), np.vectorize(math.erf)),
    "rsqrt": (lambda x: 1 / mp.sqrt(x), lambda x: 1 / np.sqrt(x)),
    "pow": (mp.power, np.power),
}
UNARY = [name for name in FUNCTIONS if name != "pow"]
formats = pytest.mark.parametrize("dtype", ["float32", "float64"])


class Unfuse(ir.ExprMutator):
    """As a processor with no optional instruction computes it."""

    def visit_intrinsic(self, node):
        if node.name == "ldexp":
            return ldexp(*map(self, node.args))
        if node.name != "multiply_add":
            return super().visit_intrinsic(node)
        a, b, c = map(self, node.args)
        return a * b + c


@pytest.fixture(autouse=True)
def _quiet_and_precise():
    with np.errstate(all="ignore"), mp.workprec(100):
        yield


def both_ways(name, *arrays):
    variables = [ir.Var("x", array.dtype) for array in arrays]
    fused = FUNCTIONS[name](*variables)
    bindings = dict(zip(variables, arrays, strict=True))
    return [evaluate(form, bindings) for form in (fused, Unfuse()(fused))]


def assert_within_two_ulp(name, *arrays):
    info = np.finfo(arrays[0].dtype)
    for *args, fused, unfused in zip(*arrays, *both_ways(name, *arrays), strict=True):
        exact = REFERENCES[name][0](*[mp.mpf(float(arg)) for arg in args])
        if abs(exact) > float(info.max):
            assert min(fused, unfused) >= info.max, args
            continue
        ulp = mp.ldexp(1, mp.frexp(max(abs(exact), float(info.tiny)))[1] - info.nmant - 1)
        assert abs(float(fused) - exact) < 2 * ulp, args
        assert abs(float(unfused) - exact) < 2 * ulp, args


@functools.cache
def samples(dtype):
    """Finite values: near zero, across the range of exp, of every size, and at each seam."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    reach = -math.log(info.smallest_subnormal) + 1
    seams = [0.75, 1, 0.5**0.5, 2**0.5, 4, 6, reach, math.log(info.max), info.tiny, info.eps]
    seams = np.array(seams, dtype)
    edges = [seams, np.nextafter(seams, 0), np.nextafter(seams, np.inf)]
    edges.append([info.max, info.smallest_subnormal, info.tiny / 3])
    parts = [rng.uniform(-size, size, 200) for size in (1.5, 7, reach)]
    parts += [np.frombuffer(rng.bytes(200 * info.bits // 8), dtype), *edges, -np.concat(edges)]
    values = np.concat(parts).astype(dtype)
    return values[np.isfinite(values)]


def assert_same_specials(name, *arrays):
    expected = REFERENCES[name][1](*arrays)
    is_number = ~np.isnan(expected)
    for result in both_ways(name, *arrays):
        np.testing.assert_allclose(result, expected, rtol=3e-7, equal_nan=True)
        np.testing.assert_array_equal(
            np.signbit(result[is_number]), np.signbit(expected[is_number])
        )


@formats
@pytest.mark.parametrize("name", UNARY)
def test_accuracy(name, dtype):
    x = samples(dtype)
    lowest = {"log": 0, "rsqrt": 0, "log1p": -1}.get(name, -math.inf)
    assert_within_two_ulp(name, x[x > lowest])


@formats
@pytest.mark.parametrize("name", UNARY)
def test_special_values(name, dtype):
    assert_same_specials(name, np.array([0.0, -0.0, 1, -1, -2, np.inf, -np.inf, np.nan], dtype))


@formats
def test_pow_accuracy_over_the_whole_range_of_results(dtype):
    x = np.abs(samples(dtype))
    x = x[x != 1]
    reach = -math.log(np.finfo(dtype).smallest_subnormal) + 1
    y = np.random.default_rng(1).uniform(-reach, reach, len(x)) / np.log(x)
    assert_within_two_ulp("pow", x, y.astype(dtype))


@formats
def test_pow_special_cases(dtype):
    info = np.finfo(dtype)
    sizes = [0.0, 0.25, 1, 2, 3, 2 / info.eps - 1, info.max, np.inf]
    values = [*sizes, *[-size for size in sizes], np.nan]
    pairs = [*itertools.product(values, values), *[(v, info.smallest_subnormal) for v in values]]
    x, y = np.array(pairs, dtype).T
    assert_same_specials("pow", x, y)


@pytest.mark.parametrize(("dtype", "limit"), [("float32", 13), ("float64", 18)])
def test_exp_is_short(dtype, limit):
    free = (ir.Var, ir.IntImm, ir.FloatImm, ir.Reinterpret, ir.Comparison, ir.Type)
    nodes = ir.walk(FUNCTIONS["exp"](ir.Var("x", dtype)))
    assert sum(not isinstance(node, free) for node in nodes) <= limit


@formats
@pytest.mark.parametrize("name", FUNCTIONS)
def test_no_costly_operations(name, dtype):
    operands = [ir.Var("x", dtype)] * (2 if name == "pow" else 1)
    for node in ir.walk(FUNCTIONS[name](*operands)):
        assert not isinstance(node, ir.Min | ir.Max)
        assert not isinstance(node, ir.Cast) or (node.to.is_float and node.value.dtype.is_float)
