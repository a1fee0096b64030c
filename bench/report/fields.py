"""Reading JSON that may be anything, with errors that say which field is wrong."""

import datetime
import sys
from dataclasses import dataclass
from typing import Any


class BadResultsError(Exception):
    """Its message is for the user."""


@dataclass(frozen=True)
class Fields:
    """A JSON object, and the path to it."""

    values: dict[str, Any]
    path: str = ""

    def has(self, key: str) -> bool:
        return self.values.get(key) is not None

    def refuse(self, key: str, wanted: str) -> BadResultsError:
        found = f"is {repr(self.values[key])[:60]}" if self.has(key) else "is missing"
        return BadResultsError(f"{self.path}{key} {found}, but must be {wanted}")

    def text(self, key: str, default: str | None = None) -> str:
        value = self.values[key] if self.has(key) else default
        if not isinstance(value, str):
            raise self.refuse(key, "text")
        return value

    def amount(self, key: str, may_be_zero: bool = False) -> float:
        value = self.values.get(key)
        if isinstance(value, int | float) and not isinstance(value, bool):
            is_positive = 0 < value <= sys.float_info.max
            if is_positive or (may_be_zero and value == 0):
                return float(value)
        raise self.refuse(key, "a number of 0 or more" if may_be_zero else "a positive number")

    def optional_amount(self, key: str) -> float | None:
        return self.amount(key, may_be_zero=True) if self.has(key) else None

    def date(self, key: str) -> datetime.datetime:
        try:
            date = datetime.datetime.fromisoformat(self.text(key).replace("Z", "+00:00"))
        except ValueError:
            raise self.refuse(key, "a date such as 2026-01-31T12:00:00+00:00") from None
        return date if date.tzinfo else date.replace(tzinfo=datetime.timezone.utc)

    def part(self, key: str) -> "Fields":
        """Empty if it is absent."""
        value = self.values[key] if self.has(key) else {}
        if not isinstance(value, dict):
            raise self.refuse(key, "an object")
        return Fields(value, f"{self.path}{key}.")

    def parts(self, key: str) -> list["Fields"]:
        value = self.values[key] if self.has(key) else []
        if not isinstance(value, list) or not all(isinstance(it, dict) for it in value):
            raise self.refuse(key, "a list of objects")
        return [Fields(it, f"{self.path}{key}[{i}].") for i, it in enumerate(value)]
