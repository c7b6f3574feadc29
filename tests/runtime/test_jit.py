import ctypes
import threading
import weakref

import pytest
from attrs import evolve

from anyfold.backend.machine import compile_lock, emit, host_target
from anyfold.ir.target import Target
from anyfold.runtime import jit
from tests.runtime.kernels import address_of

BINARY = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double, ctypes.c_double)
CALLS_OUT = """
declare double @not_in_any_library(double, double)
define double @f(double %a, double %b) {
  %r = call double @not_in_any_library(double %a, double %b)
  ret double %r
}"""


def load_binary(operation):
    text = f"define double @f(double %a, double %b) {{ %r = {operation} ret double %r }}"
    return jit.load(emit(text, host_target()), ["f"])


def test_libraries_keep_their_names_apart():
    add, scale = load_binary("fadd double %a, %b"), load_binary("fmul double %a, 1.5")
    assert BINARY(add["f"])(2, 3) == 5
    assert BINARY(scale["f"])(2, 3) == 3


def test_libm_comes_from_the_process():
    library = load_binary("frem double %a, %b")
    assert BINARY(library["f"])(7.5, 2) == 1.5


def test_imports_give_symbols_their_addresses():
    subtract = BINARY(lambda a, b: a - b)
    imports = {"not_in_any_library": address_of(subtract)}
    library = jit.load(emit(CALLS_OUT, host_target()), ["f"], imports)
    assert BINARY(library["f"])(7, 2) == 5


def test_an_unresolved_symbol_raises_and_leaves_the_linker_usable():
    with pytest.raises(jit.LinkError, match="cannot load f"):
        jit.load(emit(CALLS_OUT, host_target()), ["f"])
    library = load_binary("fsub double %a, %b")
    assert BINARY(library["f"])(7, 2) == 5


def test_a_missing_name_or_a_truncated_file_raises():
    object_code = emit("define void @f() { ret void }", host_target())
    with pytest.raises(jit.LinkError, match="absent"):
        jit.load(object_code, ["absent"])
    for length in (0, 10, len(object_code) // 2):
        with pytest.raises(jit.LinkError):
            jit.load(object_code[:length], ["f"])


def test_code_is_freed_with_its_library():
    library = load_binary("fadd double %a, %b")
    tracker = library._tracker
    assert not tracker.closed
    del library
    assert tracker.closed


def test_a_linker_is_freed_with_the_last_of_its_libraries():
    object_code = emit("define void @f() { ret void }", host_target())
    libraries = [jit.load(object_code, ["f"]) for _ in range(2 * jit._LIBRARIES_PER_LINKER + 1)]
    survivor = libraries[jit._LIBRARIES_PER_LINKER]
    linker = weakref.ref(survivor._tracker.linker)
    libraries.clear()
    ctypes.CFUNCTYPE(None)(survivor["f"])()
    del survivor
    assert linker() is None


def test_freeing_does_not_wait_for_a_compilation():
    libraries = [load_binary("fadd double %a, %b")]
    tracker = libraries[0]._tracker
    with compile_lock:
        thread = threading.Thread(target=libraries.clear)
        thread.start()
        thread.join()
        assert not tracker.closed
    load_binary("fadd double %a, %b")
    assert tracker.closed


def test_can_run():
    host = host_target()
    assert jit.can_run(host)
    assert jit.can_run(Target(host.triple))
    assert not jit.can_run(evolve(host, features=host.features | {"future"}))
    assert not jit.can_run(Target("nvptx64-nvidia-cuda", "sm_90", kind="cuda"))
    assert not jit.can_run(Target(host.triple.partition("-")[0] + "-unknown-haiku"))
    assert not jit.can_run(Target("riscv32-" + host.triple.partition("-")[2]))
