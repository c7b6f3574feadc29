"""Links object code into this process."""

from __future__ import annotations

import functools
import itertools
import sys
import weakref
from collections.abc import Mapping, Sequence

import llvmlite.binding as llvm

from anyfold.backend.machine import compile_lock, host_target, initialize_llvm
from anyfold.ir.target import Target

# A linker keeps some kilobytes for each library that it has ever had, until it is itself freed.
_LIBRARIES_PER_LINKER = 64

_library_numbers = itertools.count()  # LLVM never lets a library's name be used again
_unused: list[llvm.ResourceTracker] = []


class LinkError(RuntimeError):
    """Object code is damaged, lacks a name that was asked for, or needs a missing symbol."""


class Library:
    """Loaded code. `library[name]` is an address, valid until the library is collected."""

    def __init__(self, tracker: llvm.ResourceTracker, linker: llvm.LLJIT) -> None:
        self._tracker, tracker.linker = tracker, linker  # which must outlive it
        # Other threads may still be running the code while the interpreter exits.
        weakref.finalize(self, _unload, tracker).atexit = False

    def __getitem__(self, name: str) -> int:
        return int(self._tracker[name])


def load(
    object_code: bytes, names: Sequence[str], imports: Mapping[str, int] | None = None
) -> Library:
    """Link an object file and find the addresses of `names` in it.

    Symbols that the code needs come from `imports`, by address, or else from the process.
    """
    builder = llvm.JITLibraryBuilder().add_object_img(object_code).add_current_process()
    for name in names:
        builder.export_symbol(name)
    for name, address in (imports or {}).items():
        builder.import_symbol(name, address)
    with compile_lock:
        _free_unused()
        number = next(_library_numbers)
        linker = _linker(number // _LIBRARIES_PER_LINKER)
        try:
            return Library(builder.link(linker, f"anyfold{number}"), linker)
        except RuntimeError as error:
            raise LinkError(f"cannot load {', '.join(names)}: {error}") from None


@functools.lru_cache(maxsize=32)
def can_run(target: Target) -> bool:
    """Whether this machine runs code that was compiled for `target`."""
    host = host_target()
    return (
        target.kind == host.kind
        and _platform(target) == _platform(host)
        and target.features <= host.features
    )


def _platform(target: Target) -> tuple[str, str, str]:
    """The parts of a triple that decide what links and runs, free of aliases and versions."""
    with compile_lock:
        parts = llvm.get_triple_parts(target.triple)
    return parts.Arch, "darwin" if parts.OS == "macosx" else parts.OS, parts.ObjectFormat


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> llvm.LLJIT:
    initialize_llvm()
    # JITLink keeps a library's sections together, as the small code model needs. llvmlite does
    # not support it on Windows.
    return llvm.create_lljit_compiler(use_jit_link=sys.platform != "win32")


def _unload(tracker: llvm.ResourceTracker) -> None:
    # The collector calls this at any point, maybe under a lock that a compiling thread is waiting
    # for. So it must not wait in turn: it leaves the work to the next load.
    _unused.append(tracker)
    if compile_lock.acquire(blocking=False):
        try:
            _free_unused()
        finally:
            compile_lock.release()


def _free_unused() -> None:
    while _unused:
        tracker = _unused.pop()
        tracker.close()
        del tracker.linker
