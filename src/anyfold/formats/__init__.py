"""The built-in number formats. Each is defined when its name is first asked for."""

from anyfold.formats.family import Format
from anyfold.formats.floats import Float

__all__ = ["Float", "Format"]
