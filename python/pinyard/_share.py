"""Lending any buffer to other processes of this machine."""

from __future__ import annotations

import os
from typing import Any, NoReturn

from . import _native
from ._handle import Handle, checked_count
from ._pickling import as_buffer


class Endpoint(Handle[_native.Listener]):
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
        self._native = _native.Listener(
            mechanisms, os.fsencode(path), bool(allow_any_ptracer), bool(allow_other_users)
        )

    @property
    def address(self) -> bytes:
        """What peers connect to. It holds a secret, so send it only to them."""
        return self._open().address()

    def share(self, buffer: Any, *, writable: bool = False) -> Export:
        """Lend a contiguous array, tensor or other buffer, which the loan keeps alive."""
        return Export(_native.Loan(self._open(), as_buffer(buffer), bool(writable)))

    def connect(self, address: bytes) -> Peer:
        """Connect to the endpoint that has this address."""
        return Peer(address, mechanisms=self._mechanisms, _through=self._open())

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Endpoint cannot be pickled; send its address")


class Export(Handle[_native.Loan]):
    """A loan, from `Endpoint.share`. Send its `handle` to the peers.

    Closing ends it without waiting. The buffer is kept for as long as a peer still uses it.
    """

    def __init__(self, loan: _native.Loan) -> None:
        self._native = loan
        self.handle: bytes = loan.handle()

    def revoke(self, timeout: float | None = None) -> None:
        """End the loan, and wait until no peer writes or views the buffer (`TimedOutError`)."""
        loan = self._native
        if loan is not None:
            loan.revoke(timeout)
            self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("an Export cannot be pickled; send its handle")


class Peer(Handle[_native.Connection]):
    """A connection to the endpoint at an address.

    Another process that inherits or unpickles it connects anew.
    """

    def __init__(
        self, address: bytes, *, mechanisms: str = "", _through: _native.Listener | None = None
    ) -> None:
        self._address, self._mechanisms = bytes(memoryview(address)), mechanisms
        self._connect(_through)

    def _connect(self, through: _native.Listener | None = None) -> None:
        through = through or Endpoint(mechanisms=self._mechanisms)._open()
        self._native = through.connect(self._address)
        self._pid = os.getpid()

    def _open(self) -> _native.Connection:
        if not self.closed and self._pid != os.getpid():
            self._connect()
        return super()._open()

    def read(self, handle: bytes, into: Any, offset: int = 0) -> None:
        """Fill a contiguous array from the lent buffer, starting at a byte offset in that."""
        self._open().read(handle, as_buffer(into), checked_count("an offset", offset))

    def write(self, handle: bytes, data: Any, offset: int = 0) -> None:
        """Copy a contiguous array into the lent buffer, at a byte offset."""
        self._open().write(handle, as_buffer(data), checked_count("an offset", offset))

    def map(self, handle: bytes, *, writable: bool = False) -> _native.View:
        """The lent buffer itself, with no copy. It must be memory of a `Pool`."""
        return self._open().map(handle, bool(writable))

    def mechanism(self, handle: bytes) -> str:
        """How `read` would copy: "mapped", "xpmem", "cma" or "relay"."""
        return self._open().mechanism(handle)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reconnect, (self._address, self._mechanisms)


def _reconnect(address: bytes, mechanisms: str) -> Peer:
    return Peer(address, mechanisms=mechanisms)
