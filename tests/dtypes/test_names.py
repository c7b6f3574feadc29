import contextlib
import pickle
import random

import ml_dtypes
import numpy as np
import pytest

import anyfold as af
from anyfold import datatype, dtypes
from anyfold.datatype import keys


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("bool", ["BOOL", "bool_", bool, np.bool_]),
        ("int8", ["I8", "INT8", "i1", "<i1", np.int8, "fixed_i8f0"]),
        ("uint8", ["U8", "UINT8", "uint008"]),
        ("int64", ["I64", "i64", "<i8", int, np.longlong]),
        ("float16", ["FP16", "F16", "half", "f2", "float_e5m10", np.dtype(">f2")]),
        ("float32", ["FP32", "Fp32", "f32", "torch.float32", "custom[float32]32"]),
        ("float64", ["FP64", "double", "f8", float]),
        ("bfloat16", ["BF16", "bf16", "float_e8m7", ml_dtypes.bfloat16]),
        ("float8_e4m3fn", ["F8_E4M3", "fp8_e4m3", "float_e4m3fn"]),
        ("float4_e2m1fn", ["F4", "float_e2m1finite"]),
        ("posit16", ["POSIT16", "posit16_es2", "custom[posit16]16", "custom[posit]16"]),
        ("string", ["STRING", "BYTES", str, np.dtype("U3"), np.dtypes.StringDType()]),
    ],
)
def test_every_spelling_leads_to_one_object(name, spellings):
    dtype = af.dtype(name)
    assert dtype.name == str(dtype) == name
    assert all(af.dtype(spelling) is dtype for spelling in spellings)
    assert pickle.loads(pickle.dumps(dtype)) is dtype


def test_the_dtypes_of_pytorch():
    torch = pytest.importorskip("torch")
    assert af.dtype(torch.float8_e5m2).name == "float8_e5m2"
    assert af.dtype(torch.float4_e2m1fn_x2).name == "float4_e2m1fn"
    assert af.dtype(torch.long) is dtypes.int64


def test_arrays_of_another_library_s_posits():
    universal = pytest.importorskip("universal_dtypes")
    assert af.sum(np.array([1.5, 2, -7.25], universal.posit16)) == -3.75


@pytest.mark.parametrize("name", [name for name in ml_dtypes.__all__ if "float" in name])
def test_the_floats_of_ml_dtypes(name):
    dtype, info = af.dtype(getattr(ml_dtypes, name)), ml_dtypes.finfo(name)
    assert (dtype.name, dtype.bits, dtype.itemsize) == (name, info.bits, np.dtype(name).itemsize)
    assert (dtype.min, dtype.max, dtype.eps) == tuple(map(float, (info.min, info.max, info.eps)))


@pytest.mark.parametrize("dtype", dtypes.NATIVE[1:], ids=str)
def test_native_limits_and_kserve_names(dtype):
    info = (np.finfo if dtype.is_float else np.iinfo)(dtype.name)
    assert (dtype.bits, dtype.min, dtype.max) == (info.bits, info.min, info.max)
    assert dtype.kserve_name == dtype.name.upper().replace("FLOAT", "FP")


def test_strings_are_not_numbers():
    assert af.dtype("STRING").kserve_name == "BYTES"
    assert dtypes.string in dtypes.ALL and dtypes.string not in dtypes.NUMBERS
    with pytest.raises(TypeError, match="string"):
        af.sum(np.array(["a"]))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("i8", "int64 to NumPy and int8"),
        ("u8", "uint64 to NumPy and uint8"),
        ("float", "float64 to NumPy and float32"),
        ("flaot32", "did you mean 'float32'"),
        ("float8", "'float8_e4m3fn'"),
        ("unknown", "unknown dtype"),
        ("custom[posit8]16", "has 8 bits"),
        ("posit33", "2 to 32 bits"),
        ("int65", "at most 64 bits"),
        ("fixed_i4f60", "float64 cannot hold"),
        ("float_e12m3", "1 to 11 exponent bits"),
        pytest.param("int" + "9" * 5000, "at most 200 characters", id="long"),
    ],
)
def test_bad_names(name, cause):
    with pytest.raises(ValueError, match=cause):
        af.dtype(name)


@pytest.mark.parametrize("spec", [None, 3, b"int8", complex, object, "M8[s]", np.zeros(2)])
def test_what_is_not_a_dtype(spec):
    with pytest.raises(TypeError):
        af.dtype(np.dtype(spec) if isinstance(spec, str) else spec)


def mangled(seeds, count):
    """The seeds, each with a few pieces put in or cut out."""
    rng = random.Random(5)
    pieces = [*"0123456789._[]\"'\n/\\\0 {}é٣", "9" * 30, "custom[", "_es", "fnuz", "bn", "float"]
    for _ in range(count):
        text = rng.choice(seeds)
        for _ in range(rng.randint(1, 3)):
            place = rng.randint(0, len(text))
            text = text[:place] + rng.choice([*pieces, ""]) + text[place + rng.randint(0, 2) :]
        yield text


def test_any_text_is_a_dtype_or_a_value_error():
    seeds = ["float_e5m7b3fn", "posit12_es1", "ufixed_i8f8", "int24", "custom[posit8]8", "<f4"]
    for text in mangled(seeds, 600):
        try:
            dtype = af.dtype(text)
        except ValueError:
            continue
        assert af.dtype(dtype.name) is dtype and dtype.min <= dtype.max, text


def test_any_text_is_a_key_or_a_value_error():
    seeds = ["llvm.Add.posit8", "cuda.Cast.float.int4", "llvm.Call.intrin.exp.float_e5m7"]
    for text in mangled(seeds, 600):
        with contextlib.suppress(ValueError):
            datatype.get_lowering(text)
            target, operation = keys.parse(text)
            assert keys.parse(f"{target}.{operation}") == (target, operation)


def test_a_dtype_equals_its_spellings():
    half = af.dtype("float16")
    assert all(half == each for each in ("float16", "FP16", np.float16, np.dtype("float16")))
    assert all(half != each for each in ("float32", "nothing", "posit99", np.complex64, None, 2))
    assert af.dtype("bfloat16") == ml_dtypes.bfloat16


def test_an_interrupted_definition_starts_again(monkeypatch):
    def interrupt(key):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(af.datatype, "lowering", interrupt)
        af.dtype("posit23_es2")
    assert af.datatype.encode_scalar("posit23_es2", 1.0) == 1 << 21
