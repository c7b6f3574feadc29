"""Which version of Anyfold's source this process runs. It is imported before all the rest."""

from __future__ import annotations

import os
from collections.abc import Iterator


def _stamps(folder: str) -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith((".py", ".pyc")):
                status = entry.stat()
                yield f"{entry.path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from _stamps(entry.path)


def stamp() -> str | None:
    """The path, size and times of each source file now. None if they are not plain files."""
    try:
        return "\n".join(sorted(_stamps(os.path.dirname(os.path.dirname(__file__))))) or None
    except OSError:
        return None


STAMP_AT_IMPORT = stamp()
