import numpy as np
import pytest

from anyfold import datatype, dtypes, formats
from tests.datatype.lowered import ROUNDINGS, TARGETS, assert_same, decode, encode, rounded
from tests.formats.reference import probes, round_among


def random_table(length):
    values = np.random.default_rng(length).standard_normal(length - 1).astype(np.float32)
    return formats.Table(f"book{length}", np.unique(np.r_[values, 0.0].astype(float)))


@pytest.mark.parametrize("length", [2, 5, 16, 200, 256, 40_000])
def test_every_code_decodes_and_every_midpoint_rounds_right(length):
    table = random_table(length)
    levels = table.values
    codes = np.arange(len(levels))
    for target in TARGETS:
        assert_same(decode(table, codes, target), levels)
    for source in (np.float32, np.float64):
        x = probes(np.concatenate([levels, (levels[:-1] + levels[1:]) / 2, [-1e99, 1e99]]), source)
        for rounding in ROUNDINGS:
            expected = round_among(x, levels, codes % 2 == 1, rounding)
            assert_same(levels[encode(x, table, rounding)], expected, rounding)


def test_a_midpoint_that_float64_cannot_hold():
    table = formats.Table("far_apart", [2.0**-80, 1])
    assert list(encode(np.array([0.5, np.nextafter(0.5, 1)]), table, "nearest_away")) == [0, 1]


def test_values_in_any_order_with_specials():
    table = formats.Table("jumble", [2, -0.0, np.nan, -1, np.inf, 0, 2, 0.1])
    x = np.array([1.9, -0.2, 0.01, np.nan, -5, np.inf, 1e300, -np.inf, 0.09])
    assert list(encode(x, table)) == [0, 1, 5, 2, 3, 4, 0, 3, 7]
    assert_same(rounded(x[4:7], table, overflow="saturate"), [-1, 2, 2])
    assert_same(rounded(x[4:7], table, overflow="nan"), np.nan)
    assert datatype.wide_type(table) is dtypes.float64
    assert datatype.order_of(table) is None


def test_nf4():
    assert (dtypes.dtype("NF4").bits, datatype.order_of("nf4")) == (4, "unsigned")
    assert list(encode(np.float32([-1, 0, 0.5, 0.51, 9]), "nf4")) == [0, 7, 12, 13, 15]
    with pytest.raises(ValueError, match="NaN to nf4"):
        encode(np.float32([np.nan]), "nf4")


def test_a_code_outside_the_table_raises():
    with pytest.raises(ValueError, match="outside the table book5, which has 5 values"):
        decode(random_table(5), [1, 5])


def test_defining_a_table_again():
    first = formats.Table("again", [0, 1]).dtype
    assert formats.Table("again", [0, 1]).dtype is first
    with pytest.raises(ValueError, match="replace=True"):
        formats.Table("again", [0, 2])
    assert_same(decode(first, [1]), 1)
    formats.Table("again", [0, 2], replace=True)
    assert_same(decode(first, [1]), 2)


@pytest.mark.parametrize(
    "values", [[], [[1, 2]], [1j], ["1"], [None], np.zeros(65_537), [np.nan], [0.5, 2**60 + 1]]
)
def test_impossible_tables(values):
    with pytest.raises(ValueError, match=r"flat list|finite value|float64s"):
        formats.Table("impossible", values)
    assert not datatype.get_type_registered("impossible")
