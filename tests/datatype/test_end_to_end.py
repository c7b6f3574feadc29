"""The registry as users meet it: through compiled code."""

import ctypes
import ctypes.util

import numpy as np
import pytest

import anyfold as af
from anyfold import datatype, formats, ir

libm = ctypes.CDLL(ctypes.util.find_library("m"))


def test_registered_comparisons_and_extremes_run(top_bits):
    dtype = top_bits()
    x, y = af.cast(np.array([1, -2, 3]), dtype), af.cast(np.array([2, -1, 3]), dtype)
    less = af.jit(lambda a, b: a < b)
    assert less(x, y).tolist() == [True, True, False] and float(af.max(x)) == 3
    datatype.lowering(f"llvm.LT.{dtype}")(lambda a, b: a < b)
    datatype.lowering(f"llvm.Max.{dtype}")(lambda a, b: ir.maximum(a, b))
    datatype.lowering(f"llvm.MinValue.{dtype}")(lambda: np.uint16(0))
    assert less(x, y).tolist() == [True, False, False] and float(af.max(x)) == -2


def test_c_functions_are_called_from_every_thread(name):
    dtype = datatype.register(name, 32)
    as_code = datatype.extern(libm.lrintf, returns="int64")
    as_value = datatype.extern(libm.fabsf, args=["float32"])
    datatype.lowering(f"llvm.Cast.{name}.float32")(as_code)
    datatype.lowering(f"llvm.Cast.float32.{name}")(as_value)
    x = np.arange(100_003, dtype=np.float32) + 0.25
    assert af.sum(af.cast(x, dtype), dtype="float64") == sum(range(len(x)))


def test_a_format_that_is_built_on_a_replaced_one_follows_it(name):
    def scaled(factor):
        formats.Table(f"{name}_base", [0, factor], replace=True)

    scaled(1)
    datatype.register(name, 1)
    datatype.lowering(f"llvm.Cast.float32.{name}")(
        lambda code: ir.reinterpret(code, f"{name}_base").astype("float32") * 2
    )
    x = af.from_bits(np.uint8([1, 1, 0]), name)
    assert af.sum(x) == 4
    scaled(10)
    assert af.sum(x) == 40


@pytest.mark.parametrize("text", ['a"b', "a\nb", "/up", "c:\\{0}%s", "μ-law 8", "İ"])
def test_names_are_only_text(name, text):
    book = formats.Table(text + name, [1, 2, 4])
    assert af.dtype(f"custom[{text}{name}]2").name == text + name
    assert af.sum(af.cast(np.array([1, 3.5]), book)) == 5
    with pytest.raises(ValueError, match="cannot cast NaN") as refusal:
        af.cast(np.array([np.nan, 1]), book)
    assert text in str(refusal.value)


def test_a_format_whose_type_code_is_past_255(name):
    books = [formats.Table(f"{name}_{k}", [0, k]) for k in range(1, 200)]
    assert books[-1].dtype.code > 255
    assert af.sum(af.from_bits(np.uint8([1, 0, 1]), books[-1])) == 398


def test_a_name_that_its_family_cannot_define_is_free():
    dtype = datatype.register("posit61", 61, replace=True)
    assert af.dtype("custom[posit]61") is dtype


def test_a_tensor_with_no_decode_shows_its_codes(name):
    shown = repr(af.from_bits(np.uint8([1, 2]), datatype.register(name, 8)))
    assert shown == f"Tensor(codes=array([1, 2], dtype=uint8), shape=(2,), dtype={name})"


def test_the_name_of_a_block_format_follows_its_replaced_element(name):
    for count in (4, 8):
        formats.Table(name, range(count), replace=True)
        assert af.cast([7.0], f"block[{name},4,float32]", scales=[1]).tolist() == [count - 1]
