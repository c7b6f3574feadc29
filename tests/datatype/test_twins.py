"""A user's format that has a built-in one's values borrows its decode, and no other does."""

import numpy as np
import pytest

from anyfold import datatype, dtypes, ir
from anyfold.datatype.costs import cost
from tests.datatype.lowered import AVX2, all_codes, assert_same, decode


def by_table(name, values):
    dtype = datatype.register(name, len(values).bit_length() - 1)
    datatype.lowering(f"llvm.Cast.float32.{name}")(lambda code: ir.lookup(values, code, "float32"))
    return dtype


def values_of(dtype):
    return decode(dtype, all_codes(dtype).view(dtypes.dtype(dtype).numpy))


def cost_of_decoding(dtype):
    return cost(datatype.lower(ir.Var("x", dtype).astype("float32"), AVX2), AVX2)


@pytest.mark.parametrize(
    "twin", ["float8_e4m3fn", "float8_e5m2fnuz", "float16", "float_e5m4b9", "posit8", "posit12_es1"]
)
def test_a_twin_costs_what_the_built_in_format_does(name, twin):
    dtype = by_table(name, values_of(twin))
    assert cost_of_decoding(dtype) == cost_of_decoding(twin)
    assert_same(values_of(dtype), values_of(twin))


@pytest.mark.parametrize(("code", "value"), [(77, 1), (0x80, 0)])
def test_one_different_value_is_kept(name, code, value):
    values = np.array(values_of("float8_e4m3fn"))
    values[code] = value
    assert_same(values_of(by_table(name, values)), values)
