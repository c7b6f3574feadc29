import ctypes
import functools

import numpy as np
import pytest

import anyfold as af
from anyfold import datatype, ir, ops
from anyfold.datatype import registry
from anyfold.runtime.fingerprint import fingerprint


@pytest.fixture(autouse=True)
def stock_registry(monkeypatch):
    monkeypatch.setattr(registry, "altered", set())


def difference(first, second):
    variables = [ir.Var("x", "float32"), ir.Var("x", "float32")]
    return ir.Function(variables, variables[first] - variables[second])


def distinct_values():
    return [
        *(None, 0, False, 0.0, -0.0, "0", b"0", 1, True, 1.0, 2**20000, np.int8(1), np.uint8(1)),
        *((), [], ((),), (1, 2), ((1,), 2), ("a", "b"), ("a','b",), {"a": "b"}, slice(1, 2)),
        *(np.dtype("<f4"), np.dtype(">f4"), np.float32, float, af.dtype("float32"), "float32"),
        *(ir.Rounding.UP, "up", ops.reduce, ops.cast, functools.partial(ops.reduce, "sum")),
        *(difference(0, 0), difference(0, 1), difference(1, 0)),
        *(ir.lookup(np.array([0, k], np.uint8), ir.const(0, "uint8")) for k in (1, 2)),
        *(af.Target("x86_64", features=features) for features in ((), ["avx"])),
    ]


def test_values_that_differ_have_different_digests_and_copies_the_same():
    digests = list(map(fingerprint, distinct_values()))
    assert None not in digests and len(set(digests)) == len(digests)
    assert digests == list(map(fingerprint, distinct_values()))


class UsersError(Exception):
    pass


@pytest.mark.parametrize(
    "value",
    [
        lambda: 0,
        functools.wraps(ops.reduce)(lambda: 0),
        ir.generic(lambda: 0),
        af.Reducer("sum", identity=0, combine=lambda a, b: a + b),
        ir.Failure(UsersError, "no"),
        datatype.extern(ctypes.CFUNCTYPE(ctypes.c_float)(lambda: 0)),
        np.zeros(2),
        object(),
    ],
)
def test_what_users_define_has_no_digest(value):
    assert fingerprint((1, [value])) is None


@pytest.mark.parametrize("stem", ["Unprinted", "μ-law ", "a]b/"])
def test_nor_has_any_spelling_of_a_users_format(stem):
    dtype = af.formats.Table(name := f"{stem}2", [-1, 0, 1, 2], replace=True).dtype
    compounds = f"custom[{name}]2", f"custom[{stem}]2", af.formats.Block(dtype, 4)
    for spelling in (dtype, name.upper(), f"torch.{name}", *compounds):
        assert fingerprint(spelling) is None
    assert fingerprint(af.dtype("posit8")) is not None


def test_nor_has_a_users_relation():
    ir.register_relation("unprinted", lambda dtype: True, replace=True)
    assert fingerprint(ir.relation("unprinted", ["float32"])) is None
    assert fingerprint(ir.relation("identity", ["float32"], ["float32"])) is not None


def test_a_changed_built_in_format_leaves_only_lowered_code_a_digest():
    datatype.lowering("llvm.Add.posit7_es3", replace=True)(lambda a, b: a)
    assert fingerprint("sum") is None
    assert fingerprint("sum", lowered=True) is not None
