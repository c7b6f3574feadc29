"""Binary floats of any widths, bias and policy for infinities, NaN and subnormals."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Iterator

from attrs import asdict, frozen

from anyfold import datatype, dtypes, ir
from anyfold.datatype import NATIVE_LAYOUTS, FloatLayout, Limits, Mode, Specials, wide_type_for
from anyfold.datatype.floats import decode_float, encode_float, round_float
from anyfold.dtypes import DataType, names
from anyfold.formats.cuda import register_instructions
from anyfold.formats.family import Format
from anyfold.formats.half import decode_through_half, suits_half
from anyfold.ir import Expr

WELL_KNOWN = {
    **{dtype.name: layout for dtype, layout in NATIVE_LAYOUTS.items()},
    "bfloat16": FloatLayout.ieee(8, 7),
    "float8_e3m4": FloatLayout.ieee(3, 4),
    "float8_e4m3": FloatLayout.ieee(4, 3),
    "float8_e5m2": FloatLayout.ieee(5, 2),
    "float8_e4m3fn": FloatLayout(4, 3, 7, Specials.ONE_NAN),
    "float8_e4m3fnuz": FloatLayout(4, 3, 8, Specials.UNSIGNED_ZERO),
    "float8_e4m3b11fnuz": FloatLayout(4, 3, 11, Specials.UNSIGNED_ZERO),
    "float8_e5m2fnuz": FloatLayout(5, 2, 16, Specials.UNSIGNED_ZERO),
    "float8_e5m3fnu": FloatLayout(5, 3, 15, Specials.ONE_NAN, signed=False),
    "float8_e8m0fnu": FloatLayout(
        8, 0, 127, Specials.ONE_NAN, signed=False, subnormals=False, zero=False
    ),
    "float6_e2m3fn": FloatLayout(2, 3, 1, Specials.NONE),
    "float6_e3m2fn": FloatLayout(3, 2, 3, Specials.NONE),
    "float4_e2m1fn": FloatLayout(2, 1, 1, Specials.NONE),
}
"""The floats that NumPy and ml_dtypes have names for."""

_WIDEST = NATIVE_LAYOUTS[dtypes.float64]
_WELL_KNOWN_NAMES = {layout: name for name, layout in WELL_KNOWN.items()}
_KSERVE_NAMES = {"bfloat16": "BF16"}
_SUFFIXES = {
    Specials.IEEE: "",
    Specials.ONE_NAN: "fn",
    Specials.UNSIGNED_ZERO: "fnuz",
    Specials.NONE: "finite",
}
_NAME = (
    r"(?P<unsigned>u)?float_e(?P<exponent>\d+)m(?P<mantissa>\d+)(b(?P<bias>n?\d+))?"
    r"(?P<specials>fn|fnuz|finite)?(?P<low>_ftz|_nozero)?"
)


@frozen(init=False)
class Float(Format):
    """A binary float: by default, IEEE 754's design at other widths.

    `specials` says which codes are infinite or NaN, as `datatype.Specials` lists. Without
    `subnormals`, values below the smallest normal are flushed to zero. Without `zero`, the lowest
    exponent holds normal values too, as in e8m0.
    """

    name: str
    layout: FloatLayout

    def __init__(
        self,
        exponent_bits: int,
        mantissa_bits: int,
        *,
        bias: int | None = None,
        specials: str = "ieee",
        signed: bool = True,
        subnormals: bool = True,
        zero: bool = True,
        name: str | None = None,
        replace: bool = False,
    ) -> None:
        widths = operator.index(exponent_bits), operator.index(mantissa_bits)
        _check_widths(*widths)
        layout = FloatLayout(
            *widths,
            FloatLayout.ieee(*widths).bias if bias is None else operator.index(bias),
            Specials(specials),
            bool(signed),
            bool(subnormals and zero),
            bool(zero),
        )
        _check_layout(layout)
        self._set(name or _WELL_KNOWN_NAMES.get(layout) or _spell(layout), layout)
        if name or layout not in NATIVE_LAYOUTS.values():
            self._enter(replace=replace)

    @property
    def wide(self) -> DataType:
        return wide_type_for(self.layout.limits)

    @property
    def bits(self) -> int:
        return self.layout.bits

    @property
    def limits(self) -> Limits:
        return self.layout.limits

    def _register(self, *, replace: bool) -> DataType:
        layout = self.layout
        dtype = datatype.register(
            self.name,
            layout.bits,
            order=_order(layout),
            rounding="nearest_even" if layout.subnormals else None,
            limits=layout.limits,
            kserve_name=_KSERVE_NAMES.get(self.name),
            replace=replace,
        )
        self._lower(f"Cast.{self.wide}.{{}}", self.decode)
        self._lower("Cast.{}.float32", self.encode)
        self._lower("Cast.{}.float64", self.encode)
        for real in dict.fromkeys((self.wide, dtypes.float64)):
            self._lower(f"Round.{{}}.{real}", self.round)
        if layout.signed and layout.specials is not Specials.UNSIGNED_ZERO:
            sign, rest = layout.sign_mask, layout.magnitude_mask
            self._lower("Call.intrin.neg.{}", lambda code: code ^ sign)
            self._lower("Call.intrin.abs.{}", lambda code: code & rest)
            self._lower("Call.intrin.copysign.{}", lambda a, b: (a & rest) | (b & sign))
            self._lower("Call.intrin.isnan.{}", self._isnan)
        if WELL_KNOWN.get(self.name) == layout:
            register_instructions(self.name, layout)
        return dtype

    def encode(self, value: Expr, mode: Mode) -> Expr:
        return encode_float(value, self.layout, self.name, mode)

    def round(self, value: Expr, mode: Mode) -> Expr:
        rounded = round_float(value, self.layout, self.name, mode)
        if rounded is None:
            return ir.reinterpret(self.encode(value, mode), self.dtype).astype(value.dtype)
        return rounded

    def decode(self, code: Expr) -> Expr:
        if suits_half(self.layout):
            return decode_through_half(code, self.layout)
        return decode_float(code, self.layout, self.wide)

    def _isnan(self, code: Expr) -> Expr:
        layout = self.layout
        return (code & layout.magnitude_mask) > layout.max_code + layout.has_infinity


def _order(layout: FloatLayout) -> str | None:
    """Codes must tie just where values do: at the two zeros, but not among flushed subnormals."""
    if layout.signed:
        return "sign_magnitude" if layout.subnormals else None
    return "unsigned" if layout.subnormals or not layout.zero else None


def _check_widths(exponent_bits: int, mantissa_bits: int) -> None:
    if not (1 <= exponent_bits <= _WIDEST.exponent_bits):
        raise ValueError(f"a float has 1 to 11 exponent bits, not {exponent_bits}")
    if not (0 <= mantissa_bits <= _WIDEST.mantissa_bits):
        raise ValueError(f"a float has 0 to 52 mantissa bits, not {mantissa_bits}")


def _check_layout(layout: FloatLayout) -> None:
    if layout.specials is Specials.IEEE and not layout.mantissa_bits:
        raise ValueError("IEEE specials need a mantissa bit, to tell NaN from infinity")
    if layout.specials is Specials.UNSIGNED_ZERO and not (layout.signed and layout.zero):
        raise ValueError("NaN can take the place of -0 only in a format with a sign and a zero")
    if layout.max_exponent < layout.min_exponent:
        raise ValueError(f"{_spell(layout)} has no normal values; give it more exponent bits")
    if not layout.fits(_WIDEST):
        raise ValueError(
            f"{_spell(layout)} has exponents from {layout.min_exponent} to {layout.max_exponent}, "
            "which float64 cannot hold"
        )


def _spell(layout: FloatLayout) -> str:
    """The name from which `_define_spelled` makes this layout again."""
    usual = FloatLayout.ieee(layout.exponent_bits, layout.mantissa_bits)
    return "".join(
        (
            "float" if layout.signed else "ufloat",
            f"_e{layout.exponent_bits}m{layout.mantissa_bits}",
            "" if layout.bias == usual.bias else f"b{layout.bias}".replace("-", "n"),
            _SUFFIXES[layout.specials],
            "" if layout.subnormals else "_ftz" if layout.zero else "_nozero",
        )
    )


def _define_spelled(match: re.Match[str]) -> None:
    definition = Float(
        int(match["exponent"]),
        int(match["mantissa"]),
        bias=int(match["bias"].replace("n", "-")) if match["bias"] else None,
        specials=next(key for key, text in _SUFFIXES.items() if text == (match["specials"] or "")),
        signed=not match["unsigned"],
        subnormals=not match["low"],
        zero=match["low"] != "_nozero",
    )
    definition.answer_to(match[0])


def _define_well_known(match: re.Match[str]) -> None:
    Float(**asdict(WELL_KNOWN[match[0]]))


def _guess_twins(bits: int, limits: Limits) -> Iterator[str]:
    signed, mantissa_bits = limits.min < 0, limits.precision - 1
    exponent_bits = bits - signed - mantissa_bits
    bias = 1 - mantissa_bits - int(math.log2(limits.quantum))
    for specials in Specials if exponent_bits > 0 else ():
        layout = FloatLayout(exponent_bits, mantissa_bits, bias, specials, signed)
        if (
            layout.fits(_WIDEST)
            and layout.limits.covers(limits)
            and layout.limits.max == limits.max
        ):
            yield _spell(layout)


datatype.offer_twins(_guess_twins)
names.add_family("|".join(WELL_KNOWN), _define_well_known, WELL_KNOWN)
names.add_family(_NAME, _define_spelled, ["float_e5m7"])

# The spellings of KServe and safetensors. PyTorch's are those of ml_dtypes.
names.add_aliases("bfloat16", "bf16")
names.add_aliases("float8_e4m3fn", "f8_e4m3", "fp8_e4m3")
names.add_aliases("float8_e5m2", "f8_e5m2", "fp8_e5m2")
names.add_aliases("float8_e4m3fnuz", "f8_e4m3fnuz")
names.add_aliases("float8_e5m2fnuz", "f8_e5m2fnuz")
names.add_aliases("float8_e8m0fnu", "f8_e8m0", "e8m0")
names.add_aliases("float6_e2m3fn", "f6_e2m3")
names.add_aliases("float6_e3m2fn", "f6_e3m2")
names.add_aliases("float4_e2m1fn", "f4", "float4_e2m1fn_x2")
