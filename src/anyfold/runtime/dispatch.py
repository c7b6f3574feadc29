"""From run-time values, such as dtypes and devices, to code that is specialised on them."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
from attrs import frozen

from anyfold.backend.machine import compile_lock
from anyfold.dtypes import DataType, Group, dtype

Result = TypeVar("Result")
Allowed: TypeAlias = Collection[Any] | type[enum.Enum] | Group | Callable[[Any], object]


class Dispatcher(Generic[Result]):
    """Calls the specialisation for some keys, and builds it on first use.

    There is one `allowed` for each key: a collection of values, an Enum, a `Group` of dtypes, or a
    predicate. Where the values are dtypes, the key may be spelt in any way, and `build` gets a
    DataType. `context` names the operation in errors. Past `capacity` specialisations, the oldest
    is dropped.

    >>> scale = Dispatcher("scale", lambda t: lambda x: x * t.bits, [np.float16, np.float32])
    >>> scale("FP16", 2)
    32
    >>> scale("int8", 2)
    Traceback (most recent call last):
    TypeError: scale does not support int8; it allows float16, float32
    """

    def __init__(
        self,
        context: str,
        build: Callable[..., Callable[..., Result]],
        *allowed: Allowed,
        capacity: int = 1024,
    ) -> None:
        if capacity < 1:
            raise ValueError(f"a dispatcher's capacity must be at least 1, not {capacity}")
        self.context = context
        self._build = build
        self._domains = tuple(map(_domain, allowed))
        self._capacity = capacity
        self._built: dict[tuple[object, ...], Callable[..., Result]] = {}

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Result:
        """Take the keys from the front of `arguments`, and pass the rest on."""
        count = len(self._domains)
        return self.lookup(*arguments[:count])(*arguments[count:], **keywords)

    def lookup(self, *keys: Any) -> Callable[..., Result]:
        """The specialisation for these keys."""
        try:
            return self._built[_entry(keys)]
        except (KeyError, TypeError):
            pass
        # Other spellings are never cached: a name can be given to a new format.
        keys = self._admit(keys)
        entry = _entry(keys)
        if (found := self._built.get(entry)) is not None:
            return found
        # Builds compile, and use other dispatchers. One lock for all leaves no order to get wrong.
        with compile_lock:
            built = self._built  # if it is cleared meanwhile, this build is forgotten too
            if (found := built.get(entry)) is None:
                found = built[entry] = self._build(*keys)
                if len(built) > self._capacity:
                    del built[next(iter(built))]
            return found

    def clear(self) -> None:
        """Forget every specialisation."""
        self._built = {}  # with no lock: a registration holds one that builds may be waiting for

    def __repr__(self) -> str:
        allowed = "; ".join(domain.description for domain in self._domains)
        return f"<Dispatcher {self.context}: {allowed}>"

    def _admit(self, keys: tuple[Any, ...]) -> tuple[Any, ...]:
        """The keys in their standard spellings, if all are allowed."""
        if len(keys) != len(self._domains):
            raise TypeError(f"{self.context} takes {len(self._domains)} key(s), not {len(keys)}")
        admitted = []
        for position, (key, domain) in enumerate(zip(keys, self._domains, strict=True), 1):
            try:
                key = domain.standardize(key)
                hash(key)
            except (TypeError, ValueError) as error:
                raise self._miss(key, position) from error
            if not domain.contains(key):
                raise self._miss(key, position)
            admitted.append(key)
        return tuple(admitted)

    def _miss(self, key: object, position: int) -> TypeError:
        place = f" as key {position}" if len(self._domains) > 1 else ""
        allowed = self._domains[position - 1].description
        return TypeError(
            f"{self.context} does not support {_show(key)}{place}; it allows {allowed}"
        )


@frozen
class _Domain:
    """The values that one key may take."""

    description: str
    contains: Callable[[Any], object]
    standardize: Callable[[Any], object] = lambda key: key


def _domain(allowed: Allowed) -> _Domain:
    if isinstance(allowed, Group):
        return _Domain(allowed.name, allowed.__contains__, dtype)
    if isinstance(allowed, Collection) and not isinstance(allowed, str):  # Enum classes too
        return _listed(allowed)
    if callable(allowed):
        return _Domain(f"values that pass {getattr(allowed, '__name__', allowed)}", allowed)
    raise TypeError(f"expected a collection, an Enum, a Group or a predicate, not {allowed!r:.60}")


def _listed(values: Collection[Any]) -> _Domain:
    are_dtypes = any(map(_is_dtype, values))
    members = {value: value for value in (map(dtype, values) if are_dtypes else values)}
    names = [_show(member) for member in members]
    description = ", ".join(sorted(names) if isinstance(values, set | frozenset) else names)
    # A key that only equals a member, as "cpu" does a StrEnum's, stands for that member.
    standardize = dtype if are_dtypes else lambda key: members.get(key, key)
    return _Domain(description or "nothing", members.__contains__, standardize)


def _is_dtype(value: object) -> bool:
    is_scalar_type = isinstance(value, type) and issubclass(value, np.generic)
    return is_scalar_type or isinstance(value, DataType | np.dtype)


def _entry(keys: tuple[Any, ...]) -> tuple[object, ...]:
    """What a specialisation is filed under. The types tell 1 from 1.0 and True."""
    return (*keys, *map(type, keys))


def _show(value: object) -> str:
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    return str(value) if isinstance(value, DataType) else f"{value!r:.60}"
