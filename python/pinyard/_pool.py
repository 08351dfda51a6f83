"""Pools, and the arrays in them."""

from __future__ import annotations

import contextlib
import errno
import math
import os
import sys
import time
from collections.abc import Iterable
from typing import Any, NamedTuple, SupportsIndex

from . import _native
from ._channel import Receiver, Sender, checked_name
from ._errors import GoneError, InvalidError, NotFoundError, TimedOutError
from ._handle import Handle, checked_count
from ._members import create_automatic
from ._native import Block, Member

_STEP = 0.05  # seconds between two looks at whether another thread has closed the Pool


class PoolStats(NamedTuple):
    """Bytes of room, in blocks, and sent but not yet received; and the live processes."""

    capacity: int
    used: int
    in_transit: int
    members: int


class Pool(Handle[Member]):
    """Memory that processes share, any of which may be killed. It takes pages as they are used.

    ``Pool(size)`` makes an anonymous pool, which ends with its last process. Without a size it can
    grow to the machine's memory, up to 64 GiB. ``Pool(name=...)`` and ``Pool(path=...)`` join an
    existing pool; given a size too, they make it if nobody has.

    An `elastic` pool gives back the pages that stay free for about a second. ``Pool()`` is one.
    Another user's file is joined only with `any_owner`. The last process of a named pool waits for
    up to `linger` seconds while messages have had no receiver.

    A pool can be inherited, or pickled while this process keeps it. Each process joins it once.
    """

    def __init__(
        self,
        size: SupportsIndex | None = None,
        *,
        name: str | None = None,
        path: str | bytes | os.PathLike[str] | None = None,
        elastic: bool | None = None,
        any_owner: bool = False,
        linger: float | None = 30,
    ) -> None:
        if name is not None and path is not None:
            raise InvalidError("a pool has a name or a path, not both")
        if not isinstance(name, str | None):
            raise TypeError(f"a pool's name must be a str, not {name!r}")
        raw_name = b"" if name is None else _checked_text("name", name)
        raw_path = b"" if path is None else _checked_text("path", path)
        if size is not None:
            member = _native.create(
                checked_count("a pool's size", size),
                name=raw_name,
                path=raw_path,
                elastic=bool(elastic),
                any_owner=bool(any_owner),
                linger=linger,
            )
        elif raw_path:
            member = _native.open(raw_path, bool(any_owner))
        elif raw_name:
            member = _find(raw_name)
        else:
            member = create_automatic(64 << 30, elastic is None or bool(elastic))
        self._native = member
        self._id = member.id

    @classmethod
    def _of(cls, member: Member) -> Pool:
        pool = cls.__new__(cls)
        pool._native, pool._id = member, member.id
        return pool

    @classmethod
    def attach(cls, descriptor: bytes) -> Pool:
        """Join the pool that gave this descriptor, in Python, C or C++."""
        return cls._of(_native.attach(descriptor))

    def descriptor(self) -> bytes:
        """Bytes with which another process can `attach`, while this one keeps the pool."""
        return self._open().descriptor()

    def allocate(self, size: SupportsIndex, *, timeout: float | None = 0) -> Block:
        """A block of so many bytes, not cleared.

        A full pool raises `ExhaustedError`, or, after waiting for `timeout` seconds,
        `TimedOutError`. A timeout of None waits until this Pool is closed.
        """
        count = checked_count("a block's size", size)
        if timeout is None or timeout > _STEP:
            end = time.monotonic() + (math.inf if timeout is None else timeout)
            while end - time.monotonic() > _STEP:
                with contextlib.suppress(TimedOutError):
                    return self._open().allocate(count, _STEP)
            timeout = max(end - time.monotonic(), 1e-6)
        return self._open().allocate(count, timeout)

    def empty(
        self,
        shape: SupportsIndex | Iterable[SupportsIndex],
        dtype: Any = float,
        *,
        timeout: float | None = 0,
    ) -> Any:
        """As `numpy.empty`, in a block of this pool. A dtype of PyTorch's gives a tensor."""
        sizes = shape if isinstance(shape, Iterable) else (shape,)
        dimensions = tuple(checked_count("a dimension", size) for size in sizes)
        if sys.modules.get("torch") and isinstance(dtype, sys.modules["torch"].dtype):
            from . import _storages

            return _storages.empty(
                lambda size: self.allocate(size, timeout=timeout), dimensions, dtype
            )
        import numpy as np

        dtype = np.dtype(dtype)
        if dtype.hasobject:
            raise TypeError(f"the dtype {dtype} holds pointers, which processes cannot share")
        if dtype.itemsize == 0:
            return np.empty(dimensions, dtype)
        block = self.allocate(math.prod(dimensions) * dtype.itemsize, timeout=timeout)
        return np.ndarray(dimensions, dtype, buffer=block)  # type: ignore[arg-type]

    def sender(self, channel: str, *, depth: int = 0, drop_oldest: bool = False) -> Sender:
        """A sending end of the channel of this name.

        For this sender it is full at `depth` messages, or else at 1,024. `send` then waits, or with
        `drop_oldest` frees the oldest message.
        """
        return Sender(self._open(), channel, (checked_count("a depth", depth), bool(drop_oldest)))

    def receiver(self, channel: str, *, shared: bool = False, senders: int = 0) -> Receiver:
        """A receiving end of the channel of this name.

        Several `shared` receivers may be open, and each block goes to one. With `senders`, the
        channel ends once so many have opened it and all have closed or died; without, never.
        """
        return Receiver(self._open(), channel, (bool(shared), checked_count("senders", senders)))

    def inbox(self, *, shared: bool = False, senders: int = 0) -> Receiver:
        """A new channel, which ends with its last receiver. Senders open it by its `name`.

        What then waits in it is freed, and senders get `GoneError`.
        """
        return Receiver._inbox(self._open(), bool(shared), checked_count("senders", senders))

    def remove_channel(self, channel: str) -> int:
        """Free what waits in a channel, and return those bytes. `BusyError`: it has a live end."""
        return self._open().remove_channel(checked_name(channel))

    def stats(self) -> PoolStats:
        """The pool's figures. `used` includes dead processes' blocks until they are reclaimed."""
        return PoolStats(*self._open().stats())

    def reclaim(self) -> int:
        """Free what dead processes held, and return those bytes. A pool that grows does so too."""
        return self._open().reclaim()

    def trim(self) -> int:
        """Give free pages back to the system, and return those bytes."""
        return self._open().trim()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pool) and self._id == other._id

    def __hash__(self) -> int:
        return hash(self._id)

    def __repr__(self) -> str:
        return f"<pinyard.Pool {self._id.hex()}{', closed' if self.closed else ''}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Pool._of, (self._open(),)


def _find(name: bytes) -> Member:
    try:
        return _native.find(name)
    except GoneError as error:
        raise NotFoundError(errno.ENOENT, error.args[-1]) from None


def _checked_text(what: str, text: str | bytes | os.PathLike[str]) -> bytes:
    raw = os.fsencode(text)
    if not raw or b"\0" in raw:
        raise InvalidError(f"a pool's {what} can be neither empty nor hold a null byte: {text!r}")
    return raw
