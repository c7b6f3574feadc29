"""What `af.cast` adds to the formats' own encodes."""

import numpy as np
import pytest

import anyfold as af
from anyfold import datatype, ir
from anyfold.formats import Block

X = np.array([0.5, 1.5, -2.7, 300, -np.inf], "float32")


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("int8", {}, [0, 2, -3, 127, -128]),
        ("int5", {"rounding": "toward_zero"}, [0, 1, -2, 15, -16]),
        ("uint8", {"overflow": "wrap"}, [0, 2, 253, 44, 0]),
    ],
)
def test_integers_round_and_saturate_as_other_formats_do(name, options, expected):
    assert af.cast(X, name, **options).tolist() == expected


def test_integers_saturate_from_integers_and_refuse_nan():
    assert af.cast(np.array([-1, 2**40]), "uint16").tolist() == [0, 65535]
    with pytest.raises(ValueError, match="NaN"):
        af.cast(X * np.float32(np.nan), "int8")


def test_a_users_integers_keep_their_own_rounding():
    datatype.register("floored", bits=8, kind="uint", replace=True)
    datatype.lowering("llvm.Cast.float32.floored")(lambda code: code.astype("float32"))
    datatype.lowering("llvm.Cast.floored.float32")(lambda x: ir.floor(x).astype("uint8"))
    assert af.cast(X[:2], "floored").tolist() == [0, 1]
    assert af.cast(X[:2], Block("floored"), scales=1).tolist() == [0, 1]


def test_stochastic_rounding_depends_only_on_the_seed_and_the_index():
    x = np.full((40, 50), 1 + 2**-9, "float32")

    def rounded(x, **seed):
        return af.cast(x, "bfloat16", rounding="stochastic", **seed)

    first = rounded(x, seed=-3)
    assert abs(np.mean(first > 1) - 0.25) < 0.04
    assert np.array_equal(first, rounded(np.asfortranarray(x), seed=-3))
    assert np.array_equal(first, af.jit(rounded)(x, seed=-3))
    assert np.array_equal(rounded(x), rounded(x, seed=0))
    assert not np.array_equal(first, rounded(x, seed=0))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"rounding": "nearest"}, "nearest_even"),
        ({"overflow": "clip"}, "saturate"),
        ({"rounding": "stochastic", "seed": "one"}, "integer"),
        ({"rounding": "stochastic", "seed": 0.5}, "integer"),
        ({"dtype": "string"}, "string"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        af.cast(X, **{"dtype": "bfloat16", **options})


def test_one_seed_serves_a_sweep_over_the_roundings():
    assert af.cast([1.5], "int8", "down", None, 7) == af.cast([1.5], "int8", rounding="down") == 1
