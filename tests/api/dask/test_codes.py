"""Dask arrays in formats that NumPy does not have."""

import ctypes
import pickle

import dask.array as da
import ml_dtypes
import numpy as np
import pytest

import anyfold as af
from anyfold import datatype

X = np.arange(400.0).reshape(20, 20) % 37 - 18
LAZY = da.from_array(X, 10)


def test_a_cast_computes_to_a_tensor_even_after_views():
    q = af.cast(LAZY, "posit16")
    for change in (lambda x: x, lambda x: x[3:, 5], lambda x: x.T, lambda x: x.reshape(-1)):
        result = change(q.rechunk(7).persist()).compute()
        assert result.dtype is af.dtype("posit16")
        assert result.tolist() == change(X).tolist()
    assert np.asarray(pickle.loads(pickle.dumps(q))).tolist() == X.tolist()
    assert float(af.max(da.concatenate([q, q]))) == 18
    with pytest.raises(TypeError):
        (q + 1).compute()


def test_codes_become_values_and_back():
    codes = af.bits(af.cast(X, "posit16"))
    q = af.from_bits(da.from_array(codes.astype(">u2"), 10), "posit16")
    assert af.sum(q, 0).compute().tolist() == X.sum(0).tolist()
    assert np.array_equal(af.bits(q).compute(), codes)
    assert af.from_bits(da.from_array(codes), "bfloat16").dtype == ml_dtypes.bfloat16


def test_codes_are_checked():
    codes = da.full(4, 255, dtype="uint8", chunks=2)
    with pytest.raises(TypeError, match="uint16"):
        af.from_bits(codes, "posit16")
    with pytest.raises(TypeError, match="packing"):
        af.from_bits(codes, "int4", packing="low_first")
    with pytest.raises(ValueError, match="64 codes"):
        af.from_bits(codes, "posit6_es1").compute()


def test_tensors_may_be_chunks_or_other_operands():
    chunks = LAZY.map_blocks(af.cast, "posit16")
    assert af.dot(chunks, af.cast(X, "posit16")).compute().tolist() == (X * X).sum(1).tolist()


def test_a_c_function_runs_on_threads_and_is_never_sent_away():
    datatype.register("lazy_in_c", bits=32)
    halve = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_uint32)(lambda code: code / 2)
    datatype.lowering("llvm.Cast.float32.lazy_in_c")(datatype.extern(halve))
    total = af.sum(af.from_bits(da.arange(40, dtype="uint32", chunks=20), "lazy_in_c"))
    assert total.compute() == 390
    with pytest.raises(pickle.PicklingError, match="scheduler='threads'"):
        pickle.dumps(total)
