import gc

import pytest
from llvmlite.binding import ffi

from anyfold.backend.machine import emit, host_target
from anyfold.ir.target import Target
from tests.backend.float_modes import careless_float_mode

X86_LINUX = "x86_64-unknown-linux-gnu"
ADD = """
define void @add(ptr %a, ptr %b) {
  %x = load <16 x float>, ptr %a
  %y = load <16 x float>, ptr %b
  %sum = fadd <16 x float> %x, %y
  store <16 x float> %sum, ptr %a
  ret void
}"""


def test_host_target_names_its_features_plainly():
    host = host_target()
    assert host is host_target()
    assert not any(name.startswith(("+", "-")) for name in host.features)
    assert not host.is_x86 or "sse2" in host.features


@pytest.mark.parametrize(
    ("target", "magic", "instruction"),
    [
        (Target("aarch64-unknown-linux-gnu"), b"\x7fELF", b"fadd"),
        (Target("arm64-apple-macosx14.0", "apple-m1"), b"\xcf\xfa\xed\xfe", b"fadd"),
        (Target("x86_64-pc-windows-msvc", "x86-64"), b"\x64\x86", b"addps"),
    ],
    ids=lambda value: getattr(value, "triple", ""),
)
def test_emits_for_other_platforms(target, magic, instruction):
    assert emit(ADD, target).startswith(magic)
    assert instruction in emit(ADD, target, assembly=True)


@pytest.mark.parametrize(
    ("cpu", "features", "register"),
    [
        ("x86-64", [], b"xmm"),
        ("x86-64-v4", [], b"xmm"),
        ("x86-64-v4", ["avx2"], b"ymm"),
        ("skylake-avx512", ["avx512bw"], b"zmm"),
    ],
)
def test_the_features_decide_the_vector_width_whatever_the_cpu(cpu, features, register):
    assembly = emit(ADD, Target(X86_LINUX, cpu, features), assembly=True)
    assert [name for name in (b"xmm", b"ymm", b"zmm") if name in assembly] == [register]


def test_scalar_extensions_are_off_unless_listed():
    count = "define i64 @f(i64 %x) { %n = call i64 @llvm.ctlz.i64(i64 %x, i1 0) ret i64 %n }"
    assert b"lzcnt" not in emit(count, Target(X86_LINUX, "x86-64-v3"), assembly=True)
    assert b"lzcnt" in emit(count, Target(X86_LINUX, "x86-64", ["lzcnt"]), assembly=True)


@pytest.mark.parametrize(
    ("target", "complaint"),
    [
        (Target("abacus-unknown-none"), "abacus"),
        (Target(X86_LINUX, "pentium9"), "'pentium9' is not a recognized processor"),
        (Target(X86_LINUX, "i386"), "64-bit"),
        (Target(X86_LINUX, "x86-64", ["avx9"]), "avx9"),
    ],
)
def test_unknown_targets_raise(target, complaint, capfd):
    with pytest.raises(ValueError, match=complaint):
        emit(ADD, target)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("define nonsense", "parsing"), ("define i8 @f() { %x = add i8 %x, 1 ret i8 %x }", "own")],
)
def test_malformed_ir_raises(text, complaint):
    with pytest.raises(RuntimeError, match=complaint):
        emit(text, host_target())


def test_constants_fold_alike_in_any_float_mode():
    text = """
    define void @f(ptr %out) {
      %of_subnormal = call double @llvm.sqrt.f64(double 0x0000000000000004)
      store volatile double %of_subnormal, ptr %out
      %inexact = call double @llvm.sqrt.f64(double 3.0)
      store volatile double %inexact, ptr %out
      ret void
    }"""
    expected = emit(text, host_target(), assembly=True)
    assert b"sqrt" not in expected
    with careless_float_mode():
        assert emit(text, host_target(), assembly=True) == expected


def test_pass_managers_are_freed(monkeypatch):
    name = "LLVMPY_DisposeNewModulePassManger"
    dispose, disposed = getattr(ffi.lib, name), []
    monkeypatch.setitem(ffi.lib._fntab, name, lambda manager: disposed.append(dispose(manager)))
    emit(ADD, host_target())
    assert len(disposed) == 1


@pytest.mark.parametrize("collecting", [False, True])
def test_compiling_leaves_the_collector_as_it_was(collecting):
    (gc.enable if collecting else gc.disable)()
    with pytest.raises(RuntimeError):
        emit("not LLVM", host_target())
    was_left = gc.isenabled()
    gc.enable()
    assert was_left == collecting
