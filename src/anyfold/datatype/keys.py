"""The keys of lowerings, such as `llvm.Add.posit8`: reading them, and naming a node's."""

from __future__ import annotations

from collections.abc import Iterable

from attrs import frozen

from anyfold import dtypes, ir
from anyfold.dtypes import DataType
from anyfold.ir.intrinsics import INTRINSICS
from anyfold.ir.target import TARGET_KINDS

ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Mod", "Min", "Max")
COMPARISONS = ("EQ", "NE", "LT", "LE", "GT", "GE")
CONSTANTS = ("FloatImm", "MinValue", "MaxValue")
CONVERSIONS = ("Cast", "Round")
CALL = "Call.intrin."

MACHINE_INTRINSICS = frozenset(
    {"neg", "abs", "isnan", "copysign", "fma", "multiply_add", "trunc_to_int32", "clz", "byteswap"}
    | {"sqrt", "floor", "ceil", "trunc", "rint", "fmod"}
)
"""The intrinsics that a backend computes by itself, on native types other than float16."""


@frozen(cache_hash=True)
class Operation:
    """A key without its target. Cast and Round have two formats, the destination first.

    `Round.posit8.float32` is a float32 rounded to a value of posit8, but still a float32.
    """

    name: str
    formats: tuple[DataType, ...]

    @staticmethod
    def cast(to: DataType, source: DataType) -> Operation:
        return Operation("Cast", (to, source))

    @staticmethod
    def of(node: ir.Expr) -> Operation:
        """The operation that `node` performs."""
        if isinstance(node, ir.Cast):
            return Operation.cast(node.to, node.value.dtype)
        if isinstance(node, ir.Intrinsic):
            return Operation(CALL + node.name, (node.args[0].dtype,))
        operand = node.a if isinstance(node, ir.Binary) else node
        return Operation(type(node).__name__, (operand.dtype,))

    @property
    def result(self) -> DataType:
        if self.name.startswith(CALL):
            return INTRINSICS[self.name.removeprefix(CALL)].returns or self.formats[0]
        if self.name == "Round":
            return self.formats[1]
        return dtypes.bool_ if self.name in COMPARISONS else self.formats[0]

    @property
    def arity(self) -> int:
        """How many arguments its lowering takes."""
        if self.name.startswith(CALL):
            return INTRINSICS[self.name.removeprefix(CALL)].arity
        if self.name in CONSTANTS:
            return int(self.name == "FloatImm")
        return 1 if self.name in CONVERSIONS else 2

    def __str__(self) -> str:
        return ".".join((self.name, *map(str, self.formats)))


def parse(key: str) -> tuple[str, Operation]:
    """The target and the operation that `key` names. Each part is checked."""
    if not isinstance(key, str):
        raise TypeError(f"a lowering's key is a string such as 'llvm.Add.posit8', not {key!r:.60}")
    try:
        target, *parts = key.split(".")
        _expect("target", target, TARGET_KINDS)
        return target, _parse_operation(parts)
    except ValueError as error:
        raise ValueError(f"bad lowering key {key!r}: {error}") from None


def _parse_operation(parts: list[str]) -> Operation:
    name, *rest = parts or [""]
    _expect("operation", name, (*ARITHMETIC, *COMPARISONS, *CONSTANTS, *CONVERSIONS, "Call"))
    if name == "Call":
        if len(rest) != 3 or rest[0] != "intrin":
            raise ValueError("write target.Call.intrin.name.type")
        _expect("intrinsic", rest[1], INTRINSICS)
        dtype = _parse_format(rest[2])
        if dtype.kind not in INTRINSICS[rest[1]].kinds:
            raise ValueError(f"{rest[1]} is not defined on {dtype}")
        return Operation(CALL + rest[1], (dtype,))
    expected = ("destination", "source") if name in CONVERSIONS else ("type",)
    if len(rest) != len(expected):
        raise ValueError(f"write target.{name}.{'.'.join(expected)}")
    formats = tuple(map(_parse_format, rest))
    if name == "Round" and formats[1] not in (dtypes.float32, dtypes.float64):
        raise ValueError(f"Round works on float32 or float64, not on {formats[1]}")
    return Operation(name, formats)


def _parse_format(name: str) -> DataType:
    dtype = dtypes.float32 if name == "float" else dtypes.dtype(name)
    if dtype not in dtypes.NUMBERS:
        raise ValueError(f"{dtype} is not a number format of single elements")
    return dtype


def _expect(role: str, part: str, choices: Iterable[str]) -> None:
    if part not in choices:
        raise ValueError(f"unknown {role} {part!r}; choose from {', '.join(choices)}")
