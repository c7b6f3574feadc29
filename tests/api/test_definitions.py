"""A pickled Tensor brings its format along."""

import ctypes
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import anyfold as af
from anyfold import datatype
from anyfold.formats import Block, Float, Posit, Table

X = np.array([[1, -2, 0.5]], "float32")


def define_steps(name, step):
    datatype.register(name, bits=8, replace=True)
    decode, encode = (f"llvm.Cast.{ends}" for ends in (f"float32.{name}", f"{name}.float32"))
    datatype.lowering(decode)(lambda code: code.astype("int8").astype("float32") * step)
    datatype.lowering(encode)(lambda value: (value / step).astype("int8").astype("uint8"))


def test_the_first_versions_bytes_still_open():
    tensors = pickle.loads(Path(__file__).with_name("tensors_version1.pickle").read_bytes())
    names = [t.dtype.name for t in tensors]
    assert names == ["posit16", "mxfp4", "pickled_book", "pickled_top16"]
    assert all(t.tolist() == X.tolist() for t in tensors)


def test_formats_are_defined_again_in_a_fresh_process():
    define_steps("pickled_steps", 0.5)
    datatype.lowering("llvm.Add.pickled_steps")(lambda a, b: a ^ b)  # so that it shows
    datatype.register("pickled_in_c", bits=4)
    halve = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_uint8)(lambda code: (code - 8) / 2)
    datatype.lowering("llvm.Cast.float32.pickled_in_c")(datatype.extern(halve))
    tensors = [
        af.cast(X, "pickled_steps"),
        af.from_bits(np.array([[10, 4, 9]], "uint8"), "pickled_in_c"),
        af.cast(X, Float(3, 2, bias=2, specials="none", name="pickled_float")),
        af.cast(X, Posit(9, 1)),
        af.cast(X.T, Block(Table("pickled_levels", [-1, 0.25, 0.5, 1]), (4, 1))).T,
    ]
    script = """
import pickle, sys, anyfold as af
tensors = pickle.load(sys.stdin.buffer)
print([t.tolist() for t in tensors], af.jit(lambda x: x + x)(af.cast([1.0], tensors[0].dtype)))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(tensors))
    assert printed.decode().strip() == f"{[X.tolist()] * 5} Tensor([0.], dtype=pickled_steps)"


def test_a_namesake_with_other_values_is_refused():
    define_steps("pickled_twice", 0.5)
    by_hand = pickle.dumps(af.from_bits(np.zeros(1, "uint8"), "pickled_twice"))
    by_table = pickle.dumps(af.from_bits(np.zeros(1, "uint8"), Table("pickled_pair", [1, 2])))
    assert pickle.loads(by_hand).dtype is af.dtype("pickled_twice")
    define_steps("pickled_twice", 0.25)
    Table("pickled_pair", [1, 3], replace=True)
    for data in (by_hand, by_table):
        with pytest.raises(ValueError, match="other values"):
            pickle.loads(data)


def test_a_later_version_is_refused():
    restore, (record, arrays) = af.from_bits(np.zeros(1, "uint8"), "posit8").__reduce__()
    with pytest.raises(ValueError, match="version 2"):
        restore(record | {"version": 2}, arrays)


def test_a_block_format_pickles():
    assert pickle.loads(pickle.dumps(af.dtype("nvfp4"))) is af.dtype("nvfp4")


def test_a_definition_whose_decode_was_replaced_is_not_taken_for_the_original():
    book = af.formats.Table("amended", [0, 1, 2, 3], replace=True)
    replacing = af.datatype.lowering("llvm.Cast.float32.amended", replace=True)
    replacing(lambda code: code.astype("float32") * 7)
    stored = pickle.dumps(af.from_bits(np.uint8([3]), book))
    assert float(pickle.loads(stored)) == 21
    af.formats.Table("amended", [0, 1, 2, 3], replace=True)
    with pytest.raises(ValueError, match="other values"):
        pickle.loads(stored)
