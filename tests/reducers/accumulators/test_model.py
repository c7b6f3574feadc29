"""Accumulators as values, and what they refuse."""

import pickle

import numpy as np
import pytest

import anyfold as af
from anyfold import Accumulator


def test_an_accumulator_is_a_value():
    acc = Accumulator("BF16", rounding="up", block=np.int64(8), outer=np.float32)
    same = Accumulator("bfloat16", rounding="up", block=8, outer="float32")
    assert len({acc, same, pickle.loads(pickle.dumps(acc)), eval(repr(acc))}) == 1
    assert acc != Accumulator("bfloat16")


def test_tensor_cores_by_name():
    hopper = Accumulator("float_e8m13", rounding="toward_zero", group=32, align=13)
    assert af.tensor_core("H100", "float8_e5m2") == hopper
    with pytest.raises(ValueError, match="v100 for bfloat16; it has float16"):
        af.tensor_core("v100", "bfloat16")
    with pytest.raises(ValueError, match="unknown GPU 'tpu'; choose from v100"):
        af.tensor_core("tpu", "bfloat16")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": "any"}, "'sequential' or 'pairwise'"),
        ({"rounding": "nearest"}, "unknown rounding"),
        ({"group": 4}, "go together"),
        ({"group": 4, "align": 10**9}, "at most 8192"),
        ({"group": 0, "align": 3}, "at least 1"),
        ({"group": 4, "align": 3, "order": "pairwise"}, "cannot be pairwise"),
        ({"group": 4, "align": 3, "term": "float16"}, "terms of a group are exact"),
        ({"outer": "float32"}, "give block= too"),
    ],
)
def test_meaningless_options(options, message):
    with pytest.raises(ValueError, match=message):
        Accumulator("float16", **options)


@pytest.mark.parametrize(
    ("function", "acc", "message"),
    [
        (af.norm2, "exact", "it is for sum, mean"),
        (af.prod, af.tensor_core("h100", "float16"), "no meaning for prod"),
        (af.sum, Accumulator("float16", overflow="wrap"), "for integers and fixed point"),
        (af.sum, Accumulator("int8", overflow="nan"), "has none"),
        (af.sum, "fixed_i8f8", "cannot cast NaN"),
    ],
)
def test_accumulators_that_do_not_suit(function, acc, message):
    with pytest.raises(ValueError, match=message):
        function(np.float16([1, np.nan]), acc=acc)
