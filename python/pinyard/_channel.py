"""The ends of a pool's channels."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, TypeVar

from . import _native
from ._buffers import as_buffer
from ._errors import GoneError
from ._handle import Handle, checked_count, keep_for_spawned_child
from ._native import Block, Member

End = TypeVar("End", bound="_native.Sender | _native.Receiver")


def checked_name(channel: str) -> bytes:
    if not isinstance(channel, str):
        raise TypeError(f"a channel's name must be a str, not {channel!r}")
    return os.fsencode(channel)


@functools.cache
def _linger_at_end_of_children() -> None:
    """A child of `multiprocessing` leaves by `os._exit`, after only the hooks of `threading`."""
    import threading

    def linger() -> None:
        if (process := sys.modules.get("multiprocessing.process")) and process.parent_process():
            _native.linger_in_all()

    with contextlib.suppress(RuntimeError):  # the hooks have run already
        threading._register_atexit(linger)  # type: ignore[attr-defined]


def _as_part(part: Any) -> Any:
    return [as_buffer(piece) for piece in part] if isinstance(part, list) else as_buffer(part)


class _ChannelEnd(Handle[End]):
    """Another process that inherits or unpickles one opens its own."""

    _kind: ClassVar[Any]

    def __init__(
        self, member: Member, name: str, options: tuple[int, int], native: End | None = None
    ) -> None:
        self._native = native or self._kind(member, checked_name(name), *options)
        self._options, self._at_fork = options, False
        self.name, self.pool_id = name, member.id
        _linger_at_end_of_children()

    @property
    def _member(self) -> Member:
        return self._open().member

    def _open_at_fork(self) -> None:
        """From now on a child has its own end before its parent can close this one."""
        self._open().open_at_fork()
        self._at_fork = True

    def backlog(self) -> int:
        """The messages that wait in the channel."""
        return self._open().backlog()

    def dropped(self) -> int:
        """The messages that senders with `drop_oldest` have ever dropped."""
        return self._open().dropped()

    def close(self) -> None:
        """Close this end. Each thread that waits in it gets `InvalidError`."""
        native, self._native = self._native, None
        if native is not None:
            native.close()

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self._member, self.name, self._options
        if self._at_fork:
            keep_for_spawned_child(lambda: type(self)(*arguments))
        return type(self), arguments, self._at_fork or None

    def __setstate__(self, at_fork: bool) -> None:
        self._open_at_fork()


class Sender(_ChannelEnd[_native.Sender]):
    """A sending end of a channel, from `Pool.sender`."""

    _kind = _native.Sender

    def send(self, data: Any, timeout: float | None = None) -> None:
        """Send the bytes of a contiguous buffer, which stays the caller's.

        A whole block or array of this pool is not copied, so both sides then share it.
        """
        self._open().send_parts([as_buffer(data)], timeout, None)

    def send_parts(self, parts: Iterable[Any], timeout: float | None = None) -> None:
        """Send one message of up to 65,536 parts, which arrives whole or not at all.

        A part is a buffer as in `send`, or a list of buffers to copy end to end.
        """
        self._open().send_parts([_as_part(part) for part in parts], timeout, None)

    def flush(self, timeout: float | None = None) -> None:
        """Wait until all that this end has sent has been received."""
        self._open().flush(timeout)

    def has_receiver(self) -> bool:
        """Whether a live process has a receiving end open."""
        try:
            return self._open().has_receiver()
        except GoneError:  # a forked child found that the inbox has ended
            return False


class Receiver(_ChannelEnd[_native.Receiver]):
    """A receiving end of a channel, from `Pool.receiver` or `Pool.inbox`.

    Iterating gives blocks until the channel's end.
    """

    _kind = _native.Receiver

    @classmethod
    def _inbox(cls, member: Member, shared: bool = True, senders: int = 0) -> Receiver:
        native = _native.inbox(member, shared, senders)
        return cls(member, os.fsdecode(native.name()), (shared, senders), native)

    def sender(self, depth: int = sys.maxsize) -> Sender:
        """A sending end of this channel. For it the channel is full at `depth` messages."""
        return Sender(self._member, self.name, (checked_count("a depth", depth), False))

    def receive(self, timeout: float | None = None) -> Block:
        """The oldest block. Raises `TimedOutError`, or at the channel's end `GoneError`."""
        return self._open().receive(timeout)

    def receive_parts(self, timeout: float | None = None) -> list[Block]:
        """As `receive`, for a message of any number of parts."""
        return self._open().receive_parts(timeout)

    def fileno(self) -> int:
        """For `select` or asyncio: readable while `receive` would not wait. It costs a thread."""
        return self._open().fileno()

    def __iter__(self) -> Iterator[Block]:
        try:
            while True:
                yield self.receive()
        except GoneError:
            return
