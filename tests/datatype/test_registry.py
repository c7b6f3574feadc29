import ctypes
import ctypes.util
import math
import operator

import numpy as np
import pytest

import anyfold as af
from anyfold import datatype, dtypes, formats, ir
from anyfold.datatype import keys, registry
from tests.datatype.lowered import AVX2, CUDA, assert_same, decode, encode, rounded, run

libm = ctypes.CDLL(ctypes.util.find_library("m"))


@pytest.fixture
def changes():
    seen = []
    datatype.on_change(lambda: seen.append(True))
    yield seen
    datatype.revisions._listeners.pop()


def test_names_and_codes_lead_to_each_other(name):
    assert not datatype.get_type_registered(name) and not datatype.get_type_registered(90_000)
    dtype = datatype.register(name, bits=12, code=90_000)
    assert dtypes.dtype(f"custom[{name.upper()}]12") is dtype
    assert (datatype.get_type_code(name), datatype.get_type_name(90_000)) == (90_000, name)
    assert datatype.get_type_registered(name) and datatype.get_type_registered(90_000)
    assert not datatype.get_type_registered("float32")
    with pytest.raises(ValueError, match="type code 90001"):
        datatype.get_type_name(90_001)


def test_hundreds_of_formats_disturb_no_program(changes):
    codes = {formats.Float(6, 3, bias=bias).dtype.code for bias in range(200, 500)}
    assert len(codes) == 300 and max(codes) > 255
    assert not changes


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"name": "a.b"}, "no dots"),
        ({"name": ""}, "1 to 200 characters"),
        ({"name": "custom[x]8"}, "another spelling"),
        ({"name": "float32", "replace": True}, "native type"),
        ({"name": "bf16"}, "another spelling"),
        ({"name": "posit9"}, "already registered"),
        ({"bits": 0}, "1 to 64 bits"),
        ({"bits": 65}, "1 to 64 bits"),
        ({"code": 128}, "start at 129"),
        ({"code": datatype.get_type_code("bfloat16")}, "belongs to bfloat16"),
        ({"kind": "string"}, "unknown kind"),
        ({"order": "gray"}, "unknown code order"),
        ({"rounding": "fair"}, "unknown rounding"),
    ],
)
def test_bad_declarations(name, options, cause):
    with pytest.raises(ValueError, match=cause):
        datatype.register(**{"name": name, "bits": 8, **options})
    assert not datatype.get_type_registered(name)


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("gpu.Add.posit8", "unknown target 'gpu'"),
        ("llvm", "unknown operation"),
        ("llvm.Plus.posit8", "unknown operation 'Plus'"),
        ("llvm.Add", "target.Add.type"),
        ("llvm.Add.pozit8", "did you mean 'posit8'"),
        ("llvm.Add.string", "not a number format"),
        ("llvm.Add.float32", "no custom format"),
        ("llvm.Cast.posit8", "target.Cast.destination.source"),
        ("llvm.Round.posit8.int8", "float32 or float64"),
        ("llvm.Call.exp.posit8", "Call.intrin.name.type"),
        ("llvm.Call.intrin.expo.posit8", "unknown intrinsic 'expo'"),
        ("llvm.Call.intrin.clz.posit8", "not defined on posit8"),
    ],
)
def test_bad_keys(key, cause):
    with pytest.raises(ValueError, match=cause):
        datatype.lowering(key)


@pytest.mark.parametrize(
    ("rule", "cause"),
    [(lambda a: a, "must take 2"), (3, "must be a function"), (libm.fmaxf, "datatype.extern")],
)
def test_a_lowering_must_fit_its_operation(top_bits, rule, cause):
    with pytest.raises(TypeError, match=cause):
        datatype.lowering(f"llvm.Add.{top_bits()}")(rule)


@pytest.mark.parametrize("result", [lambda a: a.astype("uint32"), lambda a: None, lambda a: 2**16])
def test_a_lowering_that_returns_the_wrong_type(top_bits, result):
    dtype = top_bits()
    datatype.lowering(f"llvm.Add.{dtype}")(lambda a, b: result(a))
    with pytest.raises(TypeError, match=f"Add.{dtype} must return a uint16 code"):
        run(operator.add, (dtype, [1]), (dtype, [1]))


def test_a_lowering_that_needs_itself(top_bits):
    dtype = top_bits()
    datatype.lowering(f"llvm.Add.{dtype}")(lambda a, b: ir.reinterpret(a, dtype) + 1)
    with pytest.raises(ValueError, match=f"Add.{dtype} needs Add.{dtype}"):
        run(operator.add, (dtype, [1]), (dtype, [1]))


def test_a_miss_names_every_key_tried(name):
    dtype = datatype.register(name, 8)
    with pytest.raises(datatype.MissingLoweringError) as miss:
        run(operator.mul, (dtype, [1]), (dtype, [1]), target=CUDA)
    for operation in (f"Mul.{name}", f"Cast.float32.{name}", f"Cast.float64.{name}"):
        assert f"cuda.{operation}, llvm.{operation}" in str(miss.value)

    datatype.lowering(f"llvm.Cast.float32.{name}")(lambda code: code.astype("float32"))
    assert run(ir.maximum, (dtype, [1]), (dtype, [2])) == 2  # this needs no encode
    with pytest.raises(LookupError, match=f"llvm.Mul.{name}, llvm.Cast.{name}.float32"):
        run(operator.mul, (dtype, [1]), (dtype, [1]))
    with pytest.raises(LookupError, match=f"llvm.Cast.{name}.int8, llvm.Cast.{name}.float32"):
        encode(np.int8([1]), dtype)


@pytest.mark.parametrize("operation", keys.ARITHMETIC + keys.COMPARISONS)
def test_registered_operations_run_and_the_target_comes_first(top_bits, operation):
    dtype, compares = top_bits(), operation in keys.COMPARISONS
    general, special = (operator.lt, operator.gt) if compares else (operator.xor, operator.and_)
    assert datatype.get_lowering(f"llvm.{operation}.{dtype}") is None
    datatype.lowering(f"llvm.{operation}.{dtype}")(lambda a, b: general(a, b))
    rule = datatype.lowering(f"cuda.{operation}.{dtype}")(lambda a, b: special(a, b))
    assert datatype.get_lowering(f"cuda.{operation}.{dtype}") is rule
    a, b = np.uint16([0x8003, 5, 6]), np.uint16([6, 0x8001, 6])
    for target, plain in ((AVX2, general), (CUDA, special)):
        actual = run(getattr(ir, operation), (dtype, a), (dtype, b), target=target)
        assert np.array_equal(actual, plain(a, b))


def test_constants(top_bits):
    dtype = top_bits()
    assert datatype.encode_scalar(dtype, 1.5) == 0x3FC0
    assert datatype.encode_scalar("float16", -0.0) == 0x8000
    assert (run(lambda: ir.min_value(dtype)), run(lambda: ir.max_value(dtype))) == (0xFF80, 0x7F80)
    datatype.lowering(f"llvm.FloatImm.{dtype}")(lambda value: int(value * 2))
    datatype.lowering(f"llvm.MinValue.{dtype}")(lambda: 7)
    assert (datatype.encode_scalar(dtype, 1.5), run(lambda: ir.min_value(dtype))) == (3, 7)


@pytest.mark.parametrize(
    ("dtype", "greatest"),
    [("float8_e4m3fn", 448), ("posit32", 2.0**120), ("float_e8m13", math.inf), ("int8", 127)],
)
def test_the_greatest_value(dtype, greatest):
    assert run(lambda: ir.max_value(dtype).astype("float64")) == greatest


def test_the_ends_of_a_wide_format_without_infinity(name):
    dtype = datatype.register(name, 32)

    def as_posit(value):
        return ir.reinterpret(value.astype("posit32"), "uint32")

    datatype.lowering(f"llvm.Cast.{name}.float64")(as_posit)
    datatype.lowering(f"llvm.Cast.float64.{name}")(
        lambda code: ir.reinterpret(code, "posit32").astype("float64")
    )
    assert run(lambda: ir.min_value(dtype)) == 0x80000001


def test_limits_are_measured_or_assumed(top_bits):
    measured, twin = top_bits().limits, dtypes.dtype("bfloat16").limits
    assert measured.covers(twin) and twin.covers(measured)
    assert top_bits(24, replace=True).limits == dtypes.float32.limits


def test_modes_need_an_encode_that_takes_them(top_bits):
    dtype, x = top_bits(), np.array([1 + 2**-30])
    with pytest.raises(ValueError, match="must accept a `mode` keyword"):
        encode(x, dtype, "up")

    @datatype.lowering(f"llvm.Cast.{dtype}.float32", replace=True)
    def with_mode(value, *, mode):
        return ir.reinterpret(mode.cast(value, "bfloat16"), "uint16")

    assert_same(rounded(x, dtype, "up"), 1 + 2**-7)


def test_replacing_a_lowering(top_bits, changes):
    dtype = top_bits()
    key = f"llvm.Cast.float32.{dtype}"
    assert not changes
    assert decode(dtype, [0x3F80]) == 1 and dtype.limits.has_nan
    with pytest.raises(ValueError, match="replace=True"):
        datatype.lowering(key)(lambda code: code.astype("float32"))
    datatype.lowering(key, replace=True)(lambda code: code.astype("float32"))
    assert changes
    assert decode(dtype, [0x3F80]) == 0x3F80 and dtype.max == 0xFFFF


def test_replacing_a_cast_drops_the_shortcut_past_it(name):
    dtype = formats.Float(5, 2, name=name).dtype
    datatype.lowering(f"llvm.Cast.{name}.float32", replace=True)(lambda value: 0x3C)
    assert_same(rounded(np.float32([5]), dtype), 1)


def test_replacing_a_format(top_bits, changes):
    old = top_bits()
    assert datatype.register(old.name, 16, replace=True) is old and changes
    with pytest.raises(LookupError):
        decode(old, [0])
    top_bits(replace=True)
    new = top_bits(12, replace=True)
    assert new is dtypes.dtype(old.name) and new is not old and new.code == old.code
    assert decode(old, [0x3F80]) == decode(new, [0x3F8]) == 1


def test_taking_a_type_code(top_bits):
    old = top_bits()
    datatype.register(f"{old}_heir", 8, code=old.code, replace=True)
    assert not datatype.get_type_registered(old.name)
    assert decode(old, [0x3F80]) == 1


def test_a_registered_elementary_function_wins(changes):
    target = ir.Target("another", kind="cuda")
    key = "cuda.Call.intrin.erf.float32"
    datatype.lowering(key)(lambda x: x + 1)
    try:
        assert changes
        assert run(ir.erf, np.float16([2]), target=target) == 3
    finally:
        del registry._rules[keys.parse(key)]
        datatype.revisions.announce_change()
    assert run(ir.erf, np.float16([20]), target=target) == 1


def test_lowerings_that_call_c(name):
    dtype = datatype.register(name, 8)
    scale = datatype.extern(libm.ldexp, args=["float64", "int32"], returns="float64")
    datatype.lowering(f"llvm.Cast.float64.{name}")(lambda code: scale(1.0, code))
    datatype.lowering(f"llvm.Cast.{name}.float64")(datatype.extern(libm.ilogb, returns="int32"))
    assert_same(rounded(np.float32([1, 9, 2.0**100]), dtype), [1, 8, 2.0**100])
    assert run(operator.mul, (dtype, [3]), (dtype, [4])) == 7

    add = ctypes.CFUNCTYPE(ctypes.c_uint8, ctypes.c_uint8, ctypes.c_uint8)(lambda a, b: 10 * a + b)
    datatype.lowering(f"llvm.Add.{name}")(datatype.extern(add))
    assert run(operator.add, (dtype, [3]), (dtype, [4])) == 34

    decoded = datatype.lower(ir.Var("x", dtype).astype("float64"), AVX2)
    assert not any(isinstance(node, ir.ExternCall) for node in ir.walk(decoded))  # it is tabulated


def test_bad_c_functions(top_bits):
    with pytest.raises(TypeError, match="ctypes function"):
        datatype.extern(math.exp)
    with pytest.raises(ValueError, match="null"):
        datatype.extern(ctypes.CFUNCTYPE(ctypes.c_int)())
    with pytest.raises(TypeError, match="no portable type"):
        datatype.extern(libm.expf, returns="float16")
    dtype = top_bits()
    datatype.lowering(f"llvm.Add.{dtype}")(datatype.extern(libm.expf, args=["float32"]))
    with pytest.raises(TypeError, match="declared with 1 argument"):
        run(operator.add, (dtype, [3]), (dtype, [4]))


def test_built_in_formats_leave_small_type_codes_to_users():
    posit = dtypes.dtype("posit13_es3")
    assert datatype.get_type_code(posit) > 2**16
    assert datatype.get_type_registered(posit)


@pytest.mark.parametrize("definition", [formats.Float, formats.Posit, formats.Fixed])
def test_a_definition_knows_what_its_dtype_does(definition):
    made = definition(6, 3)
    for name in ("name", "bits", "itemsize", "min", "max", "eps", "limits"):
        assert getattr(made, name) == getattr(dtypes.dtype(made), name)


def test_a_miss_names_the_operation_before_the_encode():
    datatype.register("read_only8", bits=8, replace=True)
    datatype.lowering("llvm.Cast.float32.read_only8")(lambda code: code.astype("float32"))
    with pytest.raises(datatype.MissingLoweringError, match=r"llvm\.Add\.read_only8.*llvm\.Cast"):
        af.sum(af.from_bits([1, 2], "read_only8"), acc="read_only8")
    with pytest.raises(datatype.MissingLoweringError, match=r"llvm\.FloatImm.*llvm\.Cast"):
        datatype.encode_scalar("read_only8", 1.5)
