"""Stops SQLite before each of its writes, through the hook that it offers for tests of this kind."""

import _sqlite3
import ctypes
from contextlib import contextmanager

_PWRITE = ctypes.CFUNCTYPE(ctypes.c_ssize_t, ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int64)


class _Vfs(ctypes.Structure):
    """The layout of sqlite3_vfs, as far as its system calls."""

    _fields_ = (
        ("numbers", ctypes.c_int * 3),
        ("pointers_and_methods", ctypes.c_void_p * 16),
        ("set_call", ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)),
        ("get_call", ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)),
    )


def _default_vfs():
    find = getattr(ctypes.CDLL(getattr(_sqlite3, "__file__", None)), "sqlite3_vfs_find", None)
    if find is None:
        return None
    find.restype = ctypes.POINTER(_Vfs)
    return find(None).contents


def writing_call():
    """The name of the system call with which SQLite writes, or None if this Python's SQLite does not show it."""
    vfs = _default_vfs()
    return next((name for name in (b"pwrite64", b"pwrite") if vfs and vfs.get_call(None, name)), None)


@contextmanager
def before_each_write(callback):
    """What is on disk when `callback` runs is what a kill at that moment would leave."""
    vfs = _default_vfs()
    name = writing_call()
    original = vfs.get_call(None, name)

    @_PWRITE
    def write(*arguments):
        callback()
        return _PWRITE(original)(*arguments)

    vfs.set_call(None, name, ctypes.cast(write, ctypes.c_void_p))
    try:
        yield
    finally:
        vfs.set_call(None, name, original)
