"""The body fields of a dataset's row that an API cannot carry."""

from collections.abc import Iterable

from phasescope.wire.apis import APIS


def not_carried(api: str, names: Iterable[str]) -> list[str]:
    return sorted(set(names).intersection(APIS[api].missing_fields))
