"""The built-in number formats. Each is defined when its name is first asked for."""

from anyfold.formats.blocks import Block
from anyfold.formats.family import Format
from anyfold.formats.fixed import Fixed
from anyfold.formats.floats import Float
from anyfold.formats.posits import Posit
from anyfold.formats.tables import Table

__all__ = ["Block", "Fixed", "Float", "Format", "Posit", "Table"]
