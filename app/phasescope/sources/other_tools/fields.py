"""Takes checked values out of a tool's parsed JSON."""

from dataclasses import dataclass
from typing import Annotated, Any

import msgspec

from phasescope.analysis.figures.summary import Spread
from phasescope.sources.other_tools.request_log import BadResult

# Bounded, so that no arithmetic on them overflows.
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e15)]
Count = Annotated[int, msgspec.Meta(ge=0, le=10**15)]

_SPELLINGS = {"mean": ("mean", "avg"), "p50": ("median", "p50"), "stddev": ("std", "std_dev")}


def checked(value: Any, shape: Any, name: str = "a value") -> Any:
    """A number may be in quotes."""
    try:
        return msgspec.convert(value, shape, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise BadResult(f"has {name} that makes no sense ({error}). Give it as it was saved") from None


@dataclass(frozen=True)
class Fields:
    """Tools move their keys from version to version, so each method takes dotted paths and reads the first it finds."""

    value: Any

    def get(self, *paths: str) -> Any:
        """A list on the way stands for its first item."""
        for path in paths:
            value = self.value
            for key in path.split("."):
                value = value.get(key) if isinstance(value, dict) else None
                if isinstance(value, list):
                    value = next(iter(value), None)
            if value is not None:
                return value
        return None

    def at(self, *paths: str) -> "Fields":
        return Fields(self.get(*paths))

    def text(self, *paths: str) -> str | None:
        value = self.get(*paths)
        return value if isinstance(value, str) else None

    def amount(self, *paths: str) -> float | None:
        for path in paths:
            if self.get(path) is not None:
                return float(checked(self.get(path), Amount, f"a value of {path}"))
        return None

    def count(self, *paths: str) -> int | None:
        amount = self.amount(*paths)
        return None if amount is None else round(amount)

    def spread(self, pattern: str = "{}", factor: float = 1, count: int | None = None) -> Spread:
        """`pattern` makes a key of a statistic's name, and `factor` turns the tool's unit into ours."""
        members = {}
        for member in Spread.__struct_fields__[1:]:
            amount = self.amount(*map(pattern.format, _SPELLINGS.get(member, [member])))
            members[member] = amount and amount * factor
        return Spread(count or self.count(pattern.format("count")), **members)
