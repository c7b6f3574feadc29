"""The registry's tables: the custom formats by code, and the lowerings by key."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from numbers import Integral
from typing import Any, TypeVar

from attrs import define

from anyfold import dtypes, ir
from anyfold.datatype import keys
from anyfold.datatype.keys import Operation
from anyfold.datatype.revisions import announce_change
from anyfold.dtypes import DataType, DTypeLike, Limits, names
from anyfold.ir.choice import Choice
from anyfold.ir.target import TARGET_KINDS

Rule = Callable[..., Any]
"""A lowering: a function from the IR of its operands to the IR of its result."""

_Rule = TypeVar("_Rule", bound=Rule)

WIDE_TYPES = (dtypes.float64, dtypes.float32)
_INTEGER_TYPES = tuple(dtype for dtype in reversed(dtypes.NATIVE) if dtype.is_integer)


class MissingLoweringError(LookupError):
    """An operation has no lowering, and cannot be derived from those that there are."""

    @classmethod
    def after(cls, target: str, *tried: Operation) -> MissingLoweringError:
        """The error for the first of `tried`; the others could have stood in for it."""
        kinds = dict.fromkeys((target, "llvm"))
        listed = [f"{kind}.{operation}" for operation in dict.fromkeys(tried) for kind in kinds]
        return cls(
            f"no lowering for {tried[0]}; tried {', '.join(listed)}. "
            "Register one of them with datatype.lowering"
        )


class CodeOrder(Choice, noun="code order"):
    """A reading of codes as integers under which they sort like their values."""

    SIGN_MAGNITUDE = "sign_magnitude"
    TWOS_COMPLEMENT = "twos_complement"
    UNSIGNED = "unsigned"


@define
class Declaration:
    """What `register` was told about a format beyond its DataType."""

    order: CodeOrder | None
    rounding: ir.Rounding | None
    limits: Limits | None
    definition: object = None  # the record that a family made it from
    amended: bool = False  # whether a cast of it has been replaced since
    # Until a format is used, no program can depend on the lowerings that it lacks.
    used: bool = False


by_code: dict[int, DataType] = {}
declarations: dict[DataType, Declaration] = {}
_rules: dict[tuple[str, Operation], Rule] = {}

users_names: set[str] = set()
"""In lower case, the formats whose names alone do not say what they are."""
altered: set[DataType] = set()
"""The native and built-in formats that users have replaced or given lowerings."""


def is_users(dtype: DataType) -> bool:
    return dtype.name.lower() in users_names


def declaration_of(dtype: DataType) -> Declaration:
    """The declaration of a custom format, which counts as used from now on."""
    declaration = declarations[dtype]
    declaration.used = True
    return declaration


def forget_lowerings(dtype: DataType, name: str | None = None) -> None:
    """Drop a format's lowerings: all, or those of the operation called `name`."""
    for target, operation in list(_rules):
        if dtype in operation.formats and name in (None, operation.name):
            del _rules[target, operation]


def find_rule(target: str, operation: Operation) -> Rule | None:
    """The lowering for this target, or else the general one."""
    for dtype in operation.formats:
        if dtype.is_custom:
            declaration_of(dtype)
    return _rules.get((target, operation)) or _rules.get(("llvm", operation))


def lowering(key: str, *, replace: bool = False) -> Callable[[_Rule], _Rule]:
    """A decorator that registers a function from IR to IR as the lowering for `key`.

    Keys are `target.Op.type`, `target.Cast.destination.source` and `target.Call.intrin.name.type`.
    The function is written for one element, and sees values of custom formats as unsigned codes.
    """
    target, operation = keys.parse(key)
    custom = [dtype for dtype in operation.formats if dtype.is_custom]
    intrinsic = operation.name.partition(keys.CALL)[2]
    if not custom and (not intrinsic or intrinsic in keys.MACHINE_INTRINSICS):
        raise ValueError(f"bad lowering key {key!r}: it names no custom format")

    def enter(rule: _Rule) -> _Rule:
        _check_signature(key, rule, operation.arity)
        with names.table_lock:
            if (target, operation) in _rules and not replace:
                raise ValueError(f"{key} already has a lowering; pass replace=True to replace it")
            if (target, operation) in _rules and operation.name == "Cast":
                for dtype in custom:
                    forget_lowerings(dtype, "Round")  # a shortcut for the casts as they were
                    declarations[dtype].amended = True
            alters = not names.is_defining() and not any(map(is_users, custom))
            if alters:
                altered.update(operation.formats)
            _rules[target, operation] = rule
        # A kernel from the disk cache uses a built-in format without looking at its lowerings.
        if alters or all(declarations[dtype].used for dtype in custom):
            announce_change()
        return rule

    return enter


def _check_signature(key: str, rule: Rule, arity: int) -> None:
    if not callable(rule):
        raise TypeError(f"the lowering for {key} must be a function, not {rule!r:.60}")
    if hasattr(rule, "argtypes"):
        raise TypeError(f"the lowering for {key} is a C function; wrap it in datatype.extern")
    signature = inspect.signature(rule)
    try:
        signature.bind(*range(arity), **({"mode": None} if takes_mode(rule) else {}))
    except TypeError:
        raise TypeError(
            f"the lowering for {key} must take {arity} operand(s), but it takes {signature}"
        ) from None


def takes_mode(rule: Rule) -> bool:
    return "mode" in inspect.signature(rule).parameters


def get_lowering(key: str) -> Rule | None:
    """The lowering that is registered under exactly this key, if there is one."""
    return _rules.get(keys.parse(key))


def get_type_code(name: DTypeLike) -> int:
    """The type code of a format."""
    return dtypes.dtype(name).code


def get_type_name(code: int) -> str:
    """The name of the custom format with this type code."""
    if code not in by_code:
        raise ValueError(f"no custom format has the type code {code!r}")
    return by_code[code].name


def get_type_registered(name_or_code: DTypeLike | int) -> bool:
    """Whether a custom format has this name or type code."""
    if isinstance(name_or_code, Integral):
        return name_or_code in by_code
    try:
        return dtypes.dtype(name_or_code).is_custom
    except ValueError:
        return False


def has_rule(operation: Operation) -> bool:
    """Whether any target has a lowering for `operation`."""
    return any(find_rule(kind, operation) for kind in TARGET_KINDS)


def value_type(dtype: DataType) -> DataType | None:
    """The native type that a custom format decodes to, if it has a decode.

    That is its wide type, except that an integer format may decode to a native integer.
    """
    candidates = _INTEGER_TYPES + WIDE_TYPES if dtype.is_integer else WIDE_TYPES
    return next((each for each in candidates if has_rule(Operation.cast(each, dtype))), None)


def wide_type(dtype: DTypeLike) -> DataType:
    """The float that a custom format's values are computed in. A native type is its own."""
    of = dtypes.dtype(dtype)
    if not of.is_custom:
        return of
    decoded = value_type(of)
    if decoded is None:
        raise MissingLoweringError.after("llvm", *decodes(of))
    return decoded if decoded.is_float else wide_type_for(of.limits)


def wide_type_for(limits: Limits) -> DataType:
    """The narrower of float32 and float64 that holds every value within `limits`."""
    return dtypes.float32 if dtypes.float32.limits.covers(limits) else dtypes.float64


def decodes(dtype: DataType) -> list[Operation]:
    """The casts, one of which every format needs in order to be read."""
    return [Operation.cast(wide, dtype) for wide in reversed(WIDE_TYPES)]


def encodes(dtype: DataType) -> list[Operation]:
    """The casts, one of which every format needs in order to be written."""
    return [Operation.cast(dtype, wide) for wide in reversed(WIDE_TYPES)]
