import math
import pickle
import subprocess
import sys

import gfloat
import ml_dtypes
import numpy as np
import pytest
from gfloat import formats as gfloat_formats

from anyfold import datatype, dtypes, formats, ir
from tests.datatype.lowered import (
    GENERIC,
    ROUNDINGS,
    TARGETS,
    all_codes,
    assert_same,
    decode,
    encode,
    rounded,
    run,
)
from tests.formats.reference import probes, round_among

ML_FLOATS = [name for name in ml_dtypes.__all__ if name.startswith(("float", "bfloat"))]
SPELLED = [
    *("float_e5m7", "float_e2m1", "float_e4m10", "float_e6m2", "float_e9m3", "float_e11m2"),
    *("float_e3m2fn", "float_e5m4fn", "float_e8m3fn", "float_e6m3fnuz", "float_e1m4finite"),
    *("float_e5m2finite", "float_e4m0fn", "ufloat_e4m4", "ufloat_e5m6", "ufloat_e3m2fn"),
    *("float_e4m3bn9", "float_e8m4b130", "float_e4m3b120", "float_e7m2bn60fn"),
    *("float_e4m3_ftz", "float_e8m7_ftz", "float_e3m2fn_nozero", "ufloat_e8m2fn_nozero"),
]


def definition(name):
    layout = formats.floats.WELL_KNOWN.get(name)
    return layout or formats.family.definition_of(dtypes.dtype(name)).layout


def reference_values(name):
    """The value of every code: ml_dtypes' where it has the format, else from the definition."""
    codes = all_codes(name)
    if name in (*ML_FLOATS, "float16"):
        with np.errstate(invalid="ignore"):
            return codes.view(name).astype(np.float64)
    layout = definition(name)
    e, m = layout.exponent_bits, layout.mantissa_bits
    codes = codes.astype(np.int64)
    sign, exponent, mantissa = codes >> (e + m), (codes >> m) % 2**e, codes % 2**m
    is_normal = (exponent > 0) | (not layout.zero)
    with np.errstate(over="ignore"):
        normal = np.ldexp(1 + mantissa / 2**m, exponent - layout.bias)
    subnormal = np.ldexp(mantissa / 2**m, 1 - layout.bias) * layout.subnormals
    values = np.where(is_normal, normal, subnormal)
    top = exponent == 2**e - 1
    if layout.specials == "ieee":
        values[top] = np.where(mantissa[top], np.nan, np.inf)
    elif layout.specials == "one_nan":
        values[top & (mantissa == 2**m - 1)] = np.nan
    elif layout.specials == "unsigned_zero":
        values[2 ** (e + m)] = np.nan
    return np.where(sign, -values, values)


@pytest.mark.parametrize("name", ML_FLOATS + SPELLED)
def test_every_code_decodes(name):
    values = reference_values(name)
    for target in TARGETS:
        assert_same(decode(name, all_codes(name), target), values)
    measured, declared = datatype.limits_of_values(values), dtypes.dtype(name).limits
    assert declared.covers(measured)
    assert (declared.min, declared.max) == (measured.min, measured.max)
    assert_same(run(ir.isnan, (name, all_codes(name))), np.isnan(values))


@pytest.mark.parametrize("name", ["float4_e2m1fn", "float6_e3m2fn", "float_e5m7", "float_e6m2"])
def test_unused_high_bits_are_harmless(name):
    of, codes = dtypes.dtype(name), all_codes(name)
    dirty = codes | ~of.numpy.type(len(codes) - 1)
    for target in TARGETS:
        assert_same(decode(name, dirty, target), reference_values(name))


@pytest.mark.parametrize("name", [*ML_FLOATS, "float16", *SPELLED])
def test_every_midpoint_and_its_neighbours_round_right(name):
    layout, values = definition(name), reference_values(name)
    usable = np.isfinite(values)
    levels, first = np.unique(values[usable], return_index=True)
    is_odd = all_codes(name)[usable][first] % 2 == 1
    for source in (np.float32, np.float64):
        x = probes(np.concatenate([levels, levels[:-1] / 2 + levels[1:] / 2]), source)
        x = x[(x >= levels[0]) & (x <= levels[-1])]
        if not layout.subnormals:
            x = x[np.abs(x) >= np.float64(layout.limits.smallest_normal)]
        for rounding in ROUNDINGS:
            expected = round_among(x, levels, is_odd, rounding)
            if rounding == "nearest_even" and not layout.mantissa_bits:
                is_normal = np.abs(x) >= np.float64(layout.limits.smallest_normal)
                away = round_among(x, levels, is_odd, "nearest_away")
                expected = np.where(is_normal, away, expected)
            has_signed_zero = layout.signed and layout.specials != "unsigned_zero"
            expected = np.copysign(expected, x) if has_signed_zero else expected + 0
            assert_same(rounded(x, name, rounding), expected, f"{rounding} from {source}")


@pytest.mark.parametrize("name", ML_FLOATS)
def test_codes_agree_with_ml_dtypes(name):
    x = np.random.default_rng(1).integers(0, 2**32, 50_000, np.uint32).view(np.float32)
    x = x[np.abs(x) <= dtypes.dtype(name).max]
    ours, theirs = encode(x, name), x.astype(name)
    with np.errstate(invalid="ignore"):
        is_number = ~np.isnan(theirs)
    assert np.array_equal(ours[is_number], theirs.view(ours.dtype)[is_number])
    assert np.isnan(decode(name, ours[~is_number])).all()


GFLOAT_MODES = {
    "nearest_even": gfloat.RoundMode.TiesToEven,
    "nearest_away": gfloat.RoundMode.TiesToAway,
    "toward_zero": gfloat.RoundMode.TowardZero,
    "up": gfloat.RoundMode.TowardPositive,
    "down": gfloat.RoundMode.TowardNegative,
}
GFLOAT_FORMATS = {
    "float8_e5m2": gfloat_formats.format_info_ocp_e5m2,
    "float8_e4m3fn": gfloat_formats.format_info_ocp_e4m3,
    "float4_e2m1fn": gfloat_formats.format_info_ocp_e2m1,
    "bfloat16": gfloat_formats.format_info_bfloat16,
    "float16": gfloat_formats.format_info_binary16,
    "float32": gfloat_formats.format_info_binary32,
}


@pytest.mark.parametrize("name", GFLOAT_FORMATS)
@pytest.mark.parametrize("overflow", [None, "saturate"])
def test_overflow_and_underflow_agree_with_gfloat(name, overflow):
    limits = dtypes.dtype(name).limits
    steps = np.linspace(0, 2, 129) * 2.0**-limits.precision
    points = [*limits.max * (1 + steps), *limits.quantum * np.linspace(0, 2, 17), 1e300, 1e-300]
    points += [2.0 ** math.ceil(math.log2(limits.max)) * (1 - s) for s in steps] + [np.inf]
    saturates = overflow is not None or not limits.has_infinity
    for source in (np.float32, np.float64):
        x = probes(np.concatenate([points, np.negative(points)]), source)
        for rounding, mode in GFLOAT_MODES.items():
            with np.errstate(all="ignore"):
                wide = x.astype(np.float64)
                expected = gfloat.round_ndarray(GFLOAT_FORMATS[name], wide, mode, saturates)
            for target in TARGETS[:2]:
                actual = rounded(x, name, rounding, overflow, target=target)
                assert_same(actual, expected, f"{rounding} from {source}")


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "bfloat16"])
def test_overflow_to_nan(name):
    top = dtypes.dtype(name).max
    x = np.array([top, -top, top * 1.001, top * 2, -top * 2, np.inf, np.nan])
    assert_same(rounded(x, name, overflow="nan"), [top, -top, top] + [np.nan] * 4)


def test_rounding_to_odd_never_overflows():
    x = np.array([1e300, -1e300, np.inf])
    for name in ("bfloat16", "float8_e5m2", "float16", "float32"):
        top = dtypes.dtype(name).max
        assert_same(rounded(x, name, "odd"), [top, -top, np.inf])


@pytest.mark.parametrize("name", ML_FLOATS)
def test_nan_stays_nan_or_raises(name):
    x = np.array([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF, 0x7FC00000], np.uint32).view(np.float32)
    for rounding in (None, "up", "toward_zero"):
        if dtypes.dtype(name).limits.has_nan:
            assert np.isnan(rounded(x, name, rounding)).all()
        else:
            with pytest.raises(ValueError, match=f"NaN to {name}"):
                encode(x, name, rounding)


def test_inputs_that_other_libraries_get_wrong():
    assert_same(rounded(np.array([1 + 2**-4 + 2**-40]), "float8_e4m3fn"), 1.125)
    assert_same(rounded(np.float32([0.25000006, -1.25]), "float4_e2m1fn"), [0.5, -1])


def test_unsigned_floats():
    x = np.float32([-1, -1e-30, 0, -0.0, 3, 1e-44, np.inf])
    assert_same(rounded(x, "float8_e8m0fnu"), [*[np.nan] * 4, 4, 2.0**-127, 2.0**127])
    assert_same(rounded(x, "float8_e5m3fnu"), [np.nan, np.nan, 0, 0, 3, 0, 114688])
    with pytest.raises(ValueError, match="sign"):
        encode(x, "ufloat_e2m2finite")


def test_subnormals_are_flushed_after_rounding():
    least = 2.0**-6
    x = np.float32([least, least * 0.99, least * 0.9, -least / 2, 1e-30])
    assert_same(rounded(x, "float_e4m3_ftz"), [least, least, 0, -0.0, 0])


@pytest.mark.parametrize("name", ["float_e8m13", "float_e10m30", "float_e5m23", "float_e5m52"])
def test_wide_formats(name):
    e, m = definition(name).exponent_bits, definition(name).mantissa_bits
    info = gfloat.FormatInfo(
        name,
        k=1 + e + m,
        precision=m + 1,
        bias=2 ** (e - 1) - 1,
        has_nz=True,
        domain=gfloat.Domain.Extended,
        num_high_nans=2**m - 1,
        has_subnormals=True,
        is_signed=True,
        is_twos_complement=False,
    )
    rng = np.random.default_rng(2)
    x = np.ldexp(rng.standard_normal(20_000), rng.integers(-info.bias - m, info.bias + 3, 20_000))
    for source in (x, probes(x, np.float32)):
        for rounding, mode in GFLOAT_MODES.items():
            with np.errstate(all="ignore"):
                expected = gfloat.round_ndarray(info, source.astype(np.float64), mode)
            assert_same(rounded(source, name, rounding, target=GENERIC), expected, rounding)


def test_one_dtype_for_each_format():
    assert formats.Float(8, 7).dtype is dtypes.dtype("float_e8m7") is dtypes.dtype("BF16")
    assert formats.Float(5, 10).dtype is dtypes.dtype("float_e5m10") is dtypes.float16
    assert formats.Float(4, 3, specials="one_nan").dtype is dtypes.dtype("F8_E4M3")
    assert dtypes.dtype(formats.Float(5, 7)) is dtypes.dtype("custom[float_e5m7]13")
    for name in ML_FLOATS:
        assert dtypes.dtype(getattr(ml_dtypes, name)).name == name
    for name in SPELLED:
        assert pickle.loads(pickle.dumps(dtypes.dtype(name))).name == name
    assert dtypes.dtype("bfloat16").kserve_name == "BF16"


def test_a_named_float_is_a_format_of_its_own():
    assert formats.Float(6, 9, name="dlfloat") == formats.Float(6, 9, name="dlfloat")
    with pytest.raises(ValueError, match="already registered"):
        formats.Float(6, 8, name="dlfloat")
    assert formats.Float(6, 8, name="dlfloat", replace=True).dtype.bits == 15


@pytest.mark.parametrize(
    ("widths", "options", "cause"),
    [
        ((0, 3), {}, "exponent bits"),
        ((12, 3), {}, "exponent bits"),
        ((5, 53), {}, "mantissa bits"),
        ((5, 0), {}, "NaN from infinity"),
        ((1, 3), {}, "no normal values"),
        ((11, 3), {"specials": "none"}, "float64 cannot hold"),
        ((5, 3), {"bias": 5000}, "float64 cannot hold"),
        ((5, 3), {"specials": "some"}, "unknown specials"),
        ((5, 3), {"specials": "unsigned_zero", "signed": False}, "place of -0"),
    ],
)
def test_impossible_floats(widths, options, cause):
    with pytest.raises(ValueError, match=cause):
        formats.Float(*widths, **options)


def test_importing_defines_nothing():
    script = (
        "import sys, anyfold.formats, anyfold.datatype.registry as registry\n"
        "assert not registry.by_code and 'ml_dtypes' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
