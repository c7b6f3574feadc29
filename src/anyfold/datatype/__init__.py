"""The registry of number formats, and the lowering that removes them from programs.

A format is a name, a width and two casts. Every other operation is derived from those, unless it
is registered too. `exact`, `floats` and `rounding` hold parts to write lowerings with.
"""

from anyfold.datatype import exact, floats, rounding
from anyfold.datatype.declare import register
from anyfold.datatype.extern import extern
from anyfold.datatype.layout import NATIVE_LAYOUTS, FloatLayout, Specials
from anyfold.datatype.lower import Lowering, decode_all, encode_scalar, evaluate, lower
from anyfold.datatype.measure import limits_of_values, order_of, order_of_values
from anyfold.datatype.registry import (
    CodeOrder,
    MissingLoweringError,
    get_lowering,
    get_type_code,
    get_type_name,
    get_type_registered,
    lowering,
    wide_type,
    wide_type_for,
)
from anyfold.datatype.revisions import on_change
from anyfold.datatype.rounding import Mode
from anyfold.datatype.twins import offer_twins
from anyfold.dtypes import Limits

__all__ = [
    "NATIVE_LAYOUTS",
    "CodeOrder",
    "FloatLayout",
    "Limits",
    "Lowering",
    "MissingLoweringError",
    "Mode",
    "Specials",
    "decode_all",
    "encode_scalar",
    "evaluate",
    "exact",
    "extern",
    "floats",
    "get_lowering",
    "get_type_code",
    "get_type_name",
    "get_type_registered",
    "limits_of_values",
    "lower",
    "lowering",
    "offer_twins",
    "on_change",
    "order_of",
    "order_of_values",
    "register",
    "rounding",
    "wide_type",
    "wide_type_for",
]
