"""Tells recordings apart by their contents, wherever they are moved. The writer and the reader get the same."""

import hashlib


class Fingerprint:
    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def add(self, data: bytes, until_us: int = 0) -> None:
        self._hash.update(f"{until_us} {len(data)} ".encode())
        self._hash.update(data)

    @property
    def text(self) -> str:
        return self._hash.hexdigest()[:32]
