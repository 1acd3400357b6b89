"""Reading the parts of a model file. No value comes out without its type and range checked."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hmfseg.arrays import Array

Key = str | int
LARGE = 1e6  # more than any weight, or any quantity in units of its own spread


@dataclass(frozen=True, slots=True)
class Record:
    """A JSON object or list, in which an array is the name of a member. Raises ValueError."""

    values: Any
    load_array: Callable[[str], Array]
    name: str = "model"

    def __iter__(self) -> Iterator[Key]:
        return iter(self.values if isinstance(self.values, dict) else range(len(self.values)))

    def require(self, condition: object, key: Key, fault: str = "is out of range") -> None:
        """Raise a ValueError that names the key and its `fault`, unless the condition holds."""
        if not condition:
            raise ValueError(f"{self.name}/{key} {fault}")

    def has(self, key: Key) -> bool:
        """Tell whether the key is present and not null."""
        return key in self and self.values[key] is not None

    def _get(self, key: Key, *kinds: type) -> Any:
        self.require(self.has(key), key, "is missing")
        found = type(self.values[key])
        self.require(found in kinds, key, f"is {found.__name__} in place of {kinds[0].__name__}")
        return self.values[key]

    def part(self, key: Key) -> "Record":
        """Return a nested object or list."""
        return Record(self._get(key, dict, list), self.load_array, f"{self.name}/{key}")

    def each(self, key: Key, read: Callable[..., Any], *limits: Any) -> tuple[Any, ...]:
        """Return the items of a list, each read by a method such as `Record.integer`."""
        items = self.part(key)
        return tuple(read(items, index, *limits) for index in items)

    def flag(self, key: Key) -> bool:
        return self._get(key, bool)

    def text(self, key: Key, choices: Collection[str] | None = None) -> str:
        value = self._get(key, str)
        self.require(choices is None or value in choices, key, f"is the unknown {value[:40]!r}")
        return value

    def integer(self, key: Key, low: int, high: int) -> int:
        self.require(low <= self._get(key, int) <= high, key)
        return self.values[key]

    def number(self, key: Key, low: float, high: float) -> float:
        self.require(low <= self._get(key, float, int) <= high, key)
        return float(self.values[key])

    def expect(self, **constants: int) -> None:
        """Require the constants that kernels are compiled for; others would give wrong labels."""
        for key, value in constants.items():
            self.integer(key, value, value)

    def array(
        self,
        key: Key,
        dtype: type,
        shape: tuple[int | None, ...],
        low: float = -LARGE,
        high: float = LARGE,
    ) -> Array:
        """Return a finite array of this type and shape, where None allows any length but 0."""
        array = self.load_array(self._get(key, str))
        self.require(np.issubdtype(array.dtype, dtype), key, f"has the wrong type, {array.dtype}")
        fits = all(wanted in (None, n) for wanted, n in zip(shape, array.shape, strict=False))
        self.require(fits and array.size and array.ndim == len(shape), key, "has the wrong shape")
        self.require(np.isfinite(array).all(), key, "holds NaN or infinity")
        self.require(low <= float(array.min()) and float(array.max()) <= high, key)
        return array.astype(array.dtype.newbyteorder("="), copy=False)
