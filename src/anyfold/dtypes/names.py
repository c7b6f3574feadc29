"""The table of names: every spelling of every format leads to its one DataType."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from anyfold.dtypes.core import NATIVE, DataType, Kind, string
from anyfold.dtypes.float_mode import standard_float_mode
from anyfold.dtypes.locks import fork_safe_lock

DTypeLike: TypeAlias = Any
"""A DataType, a name, a Python number type, or a dtype of NumPy, ml_dtypes or PyTorch."""

MAX_NAME_LENGTH = 200
_MOST_SUGGESTIONS = 8

table_lock = fork_safe_lock()
"""Held while a format is defined, so that no thread sees it half made."""

# These three are keyed in lower case.
_types: dict[str, DataType] = {}
_aliases: dict[str, str] = {}
_families: list[tuple[re.Pattern[str], Callable[[re.Match[str]], object]]] = []
_examples: list[str] = []
_being_defined: set[str] = set()

# Lower-case spellings that two ecosystems read differently.
_AMBIGUOUS = {
    "i8": "int64 to NumPy and int8 to safetensors",
    "u8": "uint64 to NumPy and uint8 to safetensors",
    "f4": "float32 to NumPy and float4_e2m1fn to safetensors",
    "f16": "float128 to NumPy and float16 to safetensors",
    "float": "float64 to NumPy and float32 to PyTorch",
    "int": "int64 to NumPy and int32 to PyTorch",
}
_NUMPY_CODE = re.compile(r"[<>=|]?[iuf][1248]")
_CUSTOM = re.compile(r"custom\[(.+)\](\d{0,3})", re.IGNORECASE | re.DOTALL | re.ASCII)


def add_type(data_type: DataType) -> None:
    """Enter a format under its name, in place of any that had it."""
    _types[data_type.name.lower()] = data_type


def remove_type(data_type: DataType) -> None:
    """Free a format's name."""
    del _types[data_type.name.lower()]


def remove_blocks_of(part: DataType) -> None:
    """Free the names of the block formats made of `part`, whose own name now means another."""
    for each in list(_types.values()):
        if part in getattr(each, "factors", ()):
            remove_type(each)


def add_aliases(name: str, *aliases: str) -> None:
    """Add other spellings of a name."""
    _aliases.update(dict.fromkeys((alias.lower() for alias in aliases), name.lower()))


def add_family(
    pattern: str, define: Callable[[re.Match[str]], object], examples: Iterable[str] = ()
) -> None:
    """Have `define` register a format when a name that matches `pattern` is first asked for.

    `examples` are offered to users who misspell a name.
    """
    _families.append((re.compile(pattern, re.ASCII), define))
    _examples.extend(examples)


def find(name: str) -> DataType | None:
    """The format with this name or alias, in any letter case."""
    key = _aliases.get(name.lower(), name.lower())
    with table_lock:
        if key not in _types and key not in _being_defined:
            for pattern, define in _families:
                if match := pattern.fullmatch(key):
                    _being_defined.add(key)  # registering a name asks whether it is free
                    try:
                        with standard_float_mode():
                            define(match)
                    except BaseException:  # such as Ctrl-C, which must not leave it half made
                        _types.pop(key, None)
                        raise
                    finally:
                        _being_defined.remove(key)
                    key = _aliases.get(key, key)
                    break
        return _types.get(key)


def is_defining() -> bool:
    """Whether a family is defining a format from its name alone. Call it under `table_lock`."""
    return bool(_being_defined)


def is_reserved(name: str) -> bool:
    """Whether `dtype` reads this name as something other than a format's own name."""
    key = name.lower()
    is_pattern = any(pattern.fullmatch(key) for pattern in (_NUMPY_CODE, _CUSTOM))
    return is_pattern or key in _aliases or key in _AMBIGUOUS


def dtype(spec: DTypeLike) -> DataType:
    """The DataType that `spec` stands for.

    >>> dtype("FP16") is dtype(np.float16)
    True
    """
    if isinstance(spec, DataType):
        return spec
    if isinstance(spec, str):
        return _parse(spec)
    if isinstance(getattr(spec, "dtype", None), DataType):  # a format's definition
        return dtype(spec.dtype)
    if type(spec).__module__ == "torch" and type(spec).__name__ == "dtype":
        return _parse(str(spec))
    if not isinstance(spec, np.dtype | type):
        raise TypeError(f"expected a dtype or the name of one, not {spec!r:.60}")
    numpy_type = np.dtype(spec)
    if numpy_type.kind in "SUT":
        return string
    # Libraries that extend NumPy give the format's name to the scalar type, if not to the dtype.
    found = find(numpy_type.name) or find(numpy_type.type.__name__)
    if found is None or found.itemsize != numpy_type.itemsize:
        raise TypeError(f"{numpy_type} is not a known format of real numbers that float64 can hold")
    return found


def _parse(name: str) -> DataType:
    if len(name) > MAX_NAME_LENGTH + len("custom[]64"):
        raise ValueError(f"a dtype's name has at most {MAX_NAME_LENGTH} characters")
    if name in _AMBIGUOUS:
        raise ValueError(f"dtype {name!r} means {_AMBIGUOUS[name]}; write the one you mean")
    if _NUMPY_CODE.fullmatch(name) and not name.endswith("f1"):
        return dtype(np.dtype(name))
    if match := _CUSTOM.fullmatch(name):
        stem, bits = match.groups()
        found = find(stem) or find(stem + bits) or _parse(stem)
        if bits and int(bits) != found.bits:
            raise ValueError(f"{found} has {found.bits} bits, not the {bits} of {name!r}")
        return found
    if (known := find(name.removeprefix("torch."))) is not None:
        return known
    nearest = _nearest(name.lower())
    advice = f"; did you mean {' or '.join(map(repr, nearest))}?" if nearest else ""
    raise ValueError(f"unknown dtype {name!r}{advice}")


def _nearest(key: str) -> list[str]:
    """The spellings that `key` is the first word of, or else those that are most like it."""
    import difflib  # slow to import, and needed only for a mistake

    with table_lock:
        spellings = sorted({*_types, *_aliases, *_examples} - _AMBIGUOUS.keys())
    longer = [spelling for spelling in spellings if spelling.startswith(f"{key}_")]
    return longer[:_MOST_SUGGESTIONS] or difflib.get_close_matches(key, spellings, cutoff=0.5)


for _native in (*NATIVE, string):
    add_type(_native)
    if _native.is_integer:
        add_aliases(_native.name, f"{'i' if _native.kind is Kind.INT else 'u'}{_native.bits}")
    elif _native.is_float:
        add_aliases(_native.name, f"f{_native.bits}", f"fp{_native.bits}")
add_aliases("bool", "bool_")
add_aliases("float16", "half")
add_aliases("float32", "single")
add_aliases("float64", "double")
add_aliases("string", "bytes", "str")
