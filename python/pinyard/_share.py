"""Lending any buffer to other processes of this machine."""

from __future__ import annotations

import importlib
import os
from typing import Any, NoReturn

from . import _native
from ._buffers import as_buffer
from ._errors import InvalidError
from ._handle import Handle, checked_count


class Endpoint(Handle[_native.Endpoint]):
    """Where this process lends buffers, and borrows those of others. It runs one thread.

    `mechanisms` narrows the ways to copy, as in "cma,relay". `path` is a socket file, for peers in
    other network namespaces. A forked child makes an endpoint of its own.
    """

    def __init__(
        self,
        *,
        mechanisms: str = "",
        path: str | bytes | os.PathLike[str] = "",
        allow_any_ptracer: bool = False,
        allow_other_users: bool = False,
    ) -> None:
        self._mechanisms = mechanisms
        self._native = _native.Endpoint(
            mechanisms, os.fsencode(path), bool(allow_any_ptracer), bool(allow_other_users)
        )

    @property
    def address(self) -> bytes:
        """What peers connect to. It holds a secret, so send it only to them."""
        return self._open().address()

    def share(self, buffer: Any, *, writable: bool = False) -> Export:
        """Lend a contiguous array, tensor or other buffer, which the loan keeps alive."""
        return Export(_native.Export(self._open(), as_buffer(buffer), bool(writable)))

    def connect(self, address: bytes, timeout: float | None = None) -> Peer:
        """Connect to the endpoint that has this address, as `Peer` does."""
        return Peer(address, timeout, mechanisms=self._mechanisms, _through=self._open())

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Endpoint cannot be pickled; send its address")


class Export(Handle[_native.Export]):
    """A loan, from `Endpoint.share`. Send its `handle` to the peers."""

    def __init__(self, loan: _native.Export) -> None:
        self._native = loan
        self.handle: bytes = loan.handle()

    def close(self) -> None:
        """End the loan. It waits for a write that a peer is copying now, but not for a `View`."""
        loan, self._native = self._native, None
        if loan is not None:
            loan.close()

    def revoke(self, timeout: float | None = None) -> None:
        """End the loan, and wait until no peer writes or views the buffer (`TimedOutError`)."""
        loan = self._native
        if loan is not None:
            loan.revoke(timeout)
            self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Export cannot be pickled; send its handle")


class Peer(Handle[_native.Peer]):
    """A connection to the endpoint at an address.

    `timeout`, in place of the setting share.timeout_ms, bounds the connecting and each later wait
    for the owner. Another process that inherits or unpickles it connects anew.
    """

    def __init__(
        self,
        address: bytes,
        timeout: float | None = None,
        *,
        mechanisms: str = "",
        _through: _native.Endpoint | None = None,
    ) -> None:
        self._timeout = timeout
        self._address, self._mechanisms = bytes(memoryview(address)), mechanisms
        self._connect(_through)

    def _connect(self, through: _native.Endpoint | None = None) -> None:
        through = through or Endpoint(mechanisms=self._mechanisms)._open()
        self._native = through.connect(self._address, self._timeout)
        self._pid = os.getpid()

    def _open(self) -> _native.Peer:
        if not self.closed and self._pid != os.getpid():
            self._connect()
        return super()._open()

    def read(self, handle: bytes, into: Any, offset: int = 0) -> None:
        """Fill an array of any strides, in C order, from the lent buffer at a byte offset.

        `into` may be a list, which is read in one call. Each entry is an array, which follows the
        one before; `(offset, array)`; or `(offset, array, stride)`, whose rows lie `stride` bytes
        apart in the lent buffer. Every range is checked before any byte is copied.
        """
        pieces, staged = _pieces(into, offset, reading=True)
        self._open().read(handle, pieces)
        for array, copy in staged:
            array[...] = copy

    def write(self, handle: bytes, data: Any, offset: int = 0) -> None:
        """Copy an array, or a list as in `read`, into the lent buffer."""
        self._open().write(handle, _pieces(data, offset, reading=False)[0])

    def map(self, handle: bytes, *, writable: bool = False) -> _native.View:
        """The lent buffer itself, with no copy. It must be memory of a `Pool`."""
        return self._open().map(handle, bool(writable))

    def mechanism(self, handle: bytes) -> str:
        """How `read` would copy: "mapped", "xpmem", "cma" or "relay"."""
        return self._open().mechanism(handle)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reconnect, (self._address, self._timeout, self._mechanisms)


def _reconnect(address: bytes, timeout: float | None, mechanisms: str) -> Peer:
    return Peer(address, timeout, mechanisms=mechanisms)


def _pieces(local: Any, offset: int, reading: bool) -> tuple[list[Any], list[tuple[Any, Any]]]:
    """Offsets, buffers and strides; and the arrays that a contiguous copy stands for."""
    position = offset = checked_count("an offset", offset)
    pieces, staged = [], []
    for entry in local if isinstance(local, list) else [local]:
        data, stride = entry, 0
        if isinstance(entry, tuple):
            at, data, stride = entry if len(entry) == 3 else (*entry, 0)
            position = offset + checked_count("an offset", at)
            stride = checked_count("a stride", stride)
        data = as_buffer(data)
        if isinstance(data, memoryview) and not data.c_contiguous:
            data = importlib.import_module("numpy").asarray(data)
        if hasattr(data, "flags") and not (data.flags.c_contiguous or _has_long_rows(data)):
            if reading and not data.flags.writeable:
                raise InvalidError("the array to read into is read-only")
            staged.append((data, data.copy()))
            data = staged[-1][1]
        pieces.append((checked_count("an offset", position), data, stride))
        size = data.nbytes if hasattr(data, "nbytes") else memoryview(data).nbytes
        position += stride * len(data) if stride else size
    return pieces, staged


def _has_long_rows(array: Any) -> bool:
    """Whether the library can copy it row by row, and that is faster than gathering it first."""
    row = array[0, ...]
    return bool(row.flags.c_contiguous and array.strides[0] >= row.nbytes >= 256)
