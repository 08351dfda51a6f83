"""The ends of a pool's channels."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from . import _native
from ._errors import GoneError
from ._handle import Handle
from ._pickling import as_buffer

if TYPE_CHECKING:
    from ._pool import Pool

End = TypeVar("End", bound="_native.SendingEnd | _native.ReceivingEnd")


class _ChannelEnd(Handle[End]):
    """Another process that inherits or unpickles one opens its own."""

    _kind: ClassVar[Any]

    def __init__(self, pool: Pool, channel: str, *options: int) -> None:
        if not isinstance(channel, str):
            raise TypeError(f"a channel's name must be a str, not {channel!r}")
        self._pool, self._channel, self._options = pool, channel, options
        self._connect()

    def _connect(self) -> None:
        self._native = self._kind(self._pool._open(), os.fsencode(self._channel), *self._options)
        self._pid = os.getpid()

    def _open(self) -> End:
        if not self.closed and self._pid != os.getpid():
            self._connect()
        return super()._open()

    def backlog(self) -> int:
        """The blocks that wait in the channel."""
        return self._open().backlog()

    def close(self) -> None:
        """Close this end. A thread that waits in it gets `InvalidError`."""
        native, self._native = self._native, None
        if native is not None:
            native.interrupt()
        self._pool.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._pool, self._channel, *self._options)


class Sender(_ChannelEnd[_native.SendingEnd]):
    """A sending end of a channel, from `Pool.sender`."""

    _kind = _native.SendingEnd

    def send(self, data: Any, timeout: float | None = None) -> None:
        """Send the bytes of a contiguous buffer, which stays the caller's.

        A whole block or array of this pool is not copied, so both sides then share it.
        """
        self._open().send(as_buffer(data), timeout)


class Receiver(_ChannelEnd[_native.ReceivingEnd]):
    """A receiving end of a channel, from `Pool.receiver`. Iterating gives blocks until its end."""

    _kind = _native.ReceivingEnd

    def receive(self, timeout: float | None = None) -> _native.Block:
        """The oldest block. Raises `TimedOutError`, or at the channel's end `GoneError`."""
        return self._open().receive(timeout)

    def fileno(self) -> int:
        """For `select` or asyncio: readable while `receive` would not wait. It costs a thread."""
        return self._open().fileno()

    def __iter__(self) -> Iterator[_native.Block]:
        try:
            while True:
                yield self.receive()
        except GoneError:
            return
