"""From LLVM IR to machine code, for this processor or any other."""

from __future__ import annotations

import functools
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager

import llvmlite
import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from anyfold.dtypes.float_mode import standard_float_mode
from anyfold.dtypes.locks import fork_safe_lock
from anyfold.ir.target import Target

compile_lock = fork_safe_lock()
"""Held over a whole compilation. llvmlite's own lock covers only single calls."""

# The extensions that LLVM picks instructions from unasked. Switching one off also switches off
# those built on it, so "sse3" stands for every vector extension up to AVX-512.
_X86_EXTENSIONS = ("sse3", "adx", "bmi", "bmi2", "gfni", "lzcnt", "movbe", "popcnt", "tbm")
_ARM_EXTENSIONS = ("bf16", "dotprod", "fullfp16", "i8mm", "sme", "sve")
_X86_LEVELS = ("x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4")

_TRIAL_COMPILATION = """
import sys
folder, triple, cpu, features = sys.argv[1:]
sys.path.insert(0, folder)
import llvmlite.binding as llvm
llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features, codemodel="small")
module = llvm.parse_assembly("define void @trial() { ret void }")
module.triple, module.data_layout = triple, str(machine.target_data)
machine.emit_assembly(module)
"""


@contextmanager
def compiling() -> Iterator[None]:
    """Hold the lock, fold constants in the standard float mode, and pause the cycle collector.

    Compiling makes many objects and few cycles, so collections would only slow it.
    """
    with compile_lock, standard_float_mode():
        was_collecting = gc.isenabled()
        try:
            gc.disable()
            yield
        finally:
            if was_collecting:
                gc.enable()


@functools.cache
def host_target() -> Target:
    """The processor that this process runs on."""
    with compile_lock:
        features = frozenset(name for name, on in llvm.get_host_cpu_features().items() if on)
        return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def emit(llvm_ir: str, target: Target, *, assembly: bool = False, optimize: bool = True) -> bytes:
    """Compile a module to a position-independent object file, or to assembly text.

    Without `optimize` it compiles several times faster, for code that is not worth the wait.
    Raises ValueError if LLVM does not know the target, and RuntimeError if the IR is malformed.
    """
    # A context keeps every type and constant it has seen, so each module gets its own.
    with (
        compiling(),
        llvm.create_context() as context,
        llvm.parse_assembly(llvm_ir, context) as module,
    ):
        machine = _target_machine(target, optimize)
        module.triple = target.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        if optimize:
            _optimize(module, machine)
        if assembly:
            return str(machine.emit_assembly(module)).encode()
        return bytes(machine.emit_object(module))


@functools.cache
def initialize_llvm() -> None:
    """Register this machine's code generator. Call it with `compile_lock` held."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()


class _PassManager(llvm.ModulePassManager):  # type: ignore[misc]
    # llvmlite 0.50 inherits an empty _dispose ahead of this one, and so leaks every manager.
    _dispose = NewPassManager._dispose


def _optimize(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    """Tidy up. Our IR comes vectorised and unrolled, so LLVM's long pipelines only cost time.

    Instruction selection and the machine passes merge and hoist common expressions. The only
    value numbering that llvmlite offers is NewGVN, which LLVM does not trust in its own pipelines.
    """
    # Neither a manager nor a builder may be used twice.
    with (
        llvm.create_pipeline_tuning_options() as options,
        llvm.create_pass_builder(machine, options) as builder,
        closing(_PassManager()) as passes,
    ):
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_aggressive_dce_pass()
        passes.run(module, builder)


@functools.lru_cache(maxsize=32)
def _target_machine(target: Target, optimize: bool) -> llvm.TargetMachine:
    initialize_llvm()
    if target.triple != host_target().triple:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    try:
        architecture = llvm.Target.from_triple(target.triple)
    except RuntimeError:
        raise ValueError(f"LLVM has no code generator for the triple {target.triple!r}") from None
    if not _is_part_of_host(target):
        _try_in_another_process(target)
    return architecture.create_target_machine(
        target.cpu, _feature_flags(target), opt=2 if optimize else 0, reloc="pic", codemodel="small"
    )


def _feature_flags(target: Target) -> str:
    """Switch off what the CPU's name implies, then switch on what the target lists."""
    extensions = _X86_EXTENSIONS if target.is_x86 else _ARM_EXTENSIONS if target.is_arm else ()
    off = [f"-{name}" for name in extensions]
    return ",".join(off + [f"+{name}" for name in sorted(target.features)])


def _is_part_of_host(target: Target) -> bool:
    host = host_target()
    cpus = (host.cpu, "generic", *(_X86_LEVELS if host.is_x86 else ()))
    return target.triple == host.triple and target.cpu in cpus and target.features <= host.features


def _try_in_another_process(target: Target) -> None:
    """Raise ValueError unless LLVM accepts the target.

    LLVM cannot be asked which CPUs and features it knows. Given a wrong name it prints a warning,
    and often aborts afterwards.
    """
    import subprocess  # slow to import, and seldom needed

    folder = os.path.dirname(os.path.dirname(llvmlite.__file__))
    arguments = (folder, target.triple, target.cpu, _feature_flags(target))
    trial = subprocess.run(
        [sys.executable, "-I", "-S", "-W", "ignore", "-c", _TRIAL_COMPILATION, *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if trial.returncode != 0 or "not a recognized" in trial.stderr:
        complaint = trial.stderr.strip().partition("\n")[0].partition(" (ignoring")[0]
        raise ValueError(f"cannot compile for {target.cpu!r} on {target.triple!r}: {complaint}")
