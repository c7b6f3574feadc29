"""Keeps what was compiled on disk, for later processes.

An entry is a file named by its key, and holds a checksum and then a pickle. It is written under
another name and renamed, so readers need no lock. Whatever goes wrong only costs a compilation.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import pickle
import stat
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import llvmlite
import llvmlite.binding as llvm
import numpy as np
import platformdirs

from anyfold.runtime import sources

Value = TypeVar("Value")

# A key's first byte picks one of 256 shelves. Each is bounded by itself, which is quick to check.
SHELF_BYTES = 1 << 20
_BLOCK_BYTES = 4096  # the least that a file takes
_CHECKSUM_BYTES = 32


def cache_dir() -> str | None:
    """Where compiled code is kept: under ANYFOLD_CACHE_DIR, or else in the user's cache folder.

    It is None if that variable is "off", or if the user has no home.
    """
    chosen = os.environ.get("ANYFOLD_CACHE_DIR")
    if chosen == "off":
        return None
    try:
        root = Path(chosen or platformdirs.user_cache_dir("anyfold", appauthor=False)).expanduser()
    except RuntimeError:
        return None
    return os.path.join(root, "kernels")


def remembered(find_key: Callable[[], bytes | None], make: Callable[[], Value]) -> Value:
    """`make()`, or what it gave for this key before. The key must cover all that it depends on.

    Nothing is kept under a key of None, or under one that has changed by the time `make` returns.
    """
    folder, key = cache_dir(), find_key()
    if folder is None or key is None or (compiler := _compiler()) is None:
        return make()
    name = hashlib.sha256(compiler + key).hexdigest()
    path = os.path.join(folder, name[:2], name)
    if (payload := _read(path)) is not None:
        known: Value = pickle.loads(payload)
        return known
    value = make()
    if find_key() == key and _compiler() == compiler:
        with contextlib.suppress(OSError, RecursionError):
            _write(path, pickle.dumps(value))
    return value


def _compiler() -> bytes | None:
    """A digest of the compiler. None if its files changed under it, and so may not be what runs."""
    return _compiler_after(len(sys.modules))  # an edit matters only if an import follows it


@functools.lru_cache(maxsize=1)
def _compiler_after(imports: int) -> bytes | None:
    if sources.STAMP_AT_IMPORT is None or sources.stamp() != sources.STAMP_AT_IMPORT:
        return None
    versions = sys.version, np.__version__, llvmlite.__version__, llvm.llvm_version_info
    return hashlib.sha256(ascii((sources.STAMP_AT_IMPORT, versions)).encode()).digest()


def _checksum(path: str, payload: bytes) -> bytes:
    """It covers the name, so that a sound entry under another's name counts as damaged."""
    return hashlib.sha256(os.path.basename(path).encode() + payload).digest()


def _read(path: str) -> bytes | None:
    try:
        with open(path, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            if not _is_private(status) or status.st_size > SHELF_BYTES:
                return None
            contents = file.read()
    except OSError:
        return None
    checksum, payload = contents[:_CHECKSUM_BYTES], contents[_CHECKSUM_BYTES:]
    if checksum != _checksum(path, payload):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the least recently used go first
    return payload


def _is_private(status: os.stat_result) -> bool:
    """Whether only this user could have written a file. Windows guards the folder instead."""
    if sys.platform == "win32":
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _write(path: str, payload: bytes) -> None:
    contents, shelf = _checksum(path, payload) + payload, os.path.dirname(path)
    if len(contents) > SHELF_BYTES:
        return
    for folder in (os.path.dirname(shelf), shelf):  # makedirs gives its mode to the last alone
        os.makedirs(folder, 0o700, exist_ok=True)
    _make_room(shelf, len(contents))
    draft = f"{path}.{os.urandom(8).hex()}"  # if one is left behind, it ages out like any entry
    with open(draft, "xb", opener=functools.partial(os.open, mode=0o600)) as file:
        file.write(contents)
    os.replace(draft, path)


def _make_room(shelf: str, size: int) -> None:
    files = []
    with os.scandir(shelf) as entries:
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):  # another process is making room too
                status = entry.stat()
                files.append((status.st_mtime_ns, max(status.st_size, _BLOCK_BYTES), entry.path))
    for _, taken, path in sorted(files, reverse=True):
        size += taken
        if size > SHELF_BYTES:
            with contextlib.suppress(FileNotFoundError):
                os.remove(path)
