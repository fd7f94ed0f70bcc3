"""The pieces of a message about a wrong name or value."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches

from phasescope.display import plain


def nearest(name: str, names: Collection[str], synonyms: Mapping[str, str] | None = None) -> str | None:
    """The right spelling that `name` most likely stands for. `synonyms` maps other tools' words to ours."""
    spellings = {other: right for other, right in (synonyms or {}).items() if right in names}
    spellings |= {right.lower(): right for right in names}
    matches = get_close_matches(name[:100].lower().replace("-", "_").replace(" ", "_"), spellings, n=1, cutoff=0.65)
    return spellings[matches[0]] if matches else None


def suggestion(name: str, names: Collection[str], synonyms: Mapping[str, str] | None = None) -> str:
    match = nearest(name, names, synonyms)
    if match:
        return f"did you mean {plain(match)}?"
    return f"the choices are {plain(', '.join(names))}"


def shown(value: object) -> str:
    """A wrong value as its author wrote it, short and safe to print."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict):
        return "a table"
    if isinstance(value, list):
        return "a list"
    if isinstance(value, int) and value.bit_length() > 128:
        return "so long a number"
    if isinstance(value, str):
        return f'"{plain(value, 40)}"'
    return plain(str(value), 40)
