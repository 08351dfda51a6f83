"""A queue of Python objects between processes.

put:  object -> pickle and buffers -> copied into blocks -> one message in a shared inbox
get:  message -> copied out of its blocks, which are then free -> object
"""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import operator
import os
import queue
import resource
import sys
import time
from typing import Any, Generic, TypeVar

from . import _common, _feeder, _members, _native
from ._channel import Receiver, Sender
from ._errors import BusyError, Error, GoneError, InvalidError, TimedOutError
from ._handle import Handle
from ._message import loads
from ._pickling import dumps
from ._pool import Pool
from ._spill import Spill

Item = TypeVar("Item")

# The most seconds that a put waits for the pool's lock or room, before a feeder gets the item.
_PATIENCE = 0.5
_MEMORY = _members.machine_memory()


class Transport:
    """One process's ends of the inbox that a queue is. A loader's worker only sends."""

    def __init__(
        self, receiver: Receiver | None, sender: Sender, spill: Spill | None, limit: int = 0
    ) -> None:
        self.receiver, self.sender, self.spill, self.limit = receiver, sender, spill, limit
        self.key = sender.pool_id, sender.name
        self.last_backlog = 0
        self.cancelled_in = 0  # the process that has called cancel_join_thread

    @classmethod
    def over(cls, receiver: Receiver, limit: int = 0) -> Transport:
        spill = Spill() if receiver._member.capacity() < _MEMORY else None
        return cls(receiver, receiver.sender(limit or sys.maxsize), spill, limit)

    @classmethod
    def in_common_pool(cls, limit: int = 0, at_fork: bool = True) -> Transport | None:
        """None where that could not take all that fits in memory."""
        receiver = _common.inbox(at_fork)
        if receiver is None:
            return None
        if receiver._member.capacity() < _MEMORY and (
            resource.getrlimit(resource.RLIMIT_FSIZE)[0] != resource.RLIM_INFINITY
        ):
            return None
        return cls.over(receiver, limit)

    def put(self, obj: Any, block: bool, timeout: float | None, batch: bool = False) -> None:
        sender = self.sender._open()
        message = dumps(obj, self.sender.pool_id, batch=batch)
        start, timeout = time.monotonic(), timeout if block else 0
        patience = _PATIENCE if timeout is None else min(timeout, _PATIENCE)
        try:
            if not (_feeder.running and self.key in _feeder.running):
                wait = timeout if self.limit else patience
                return self._send(sender, message.parts, wait, patience)
        except BusyError:
            pass
        except TimedOutError:
            if self.limit:
                message.cancel()
                raise queue.Full from None
        while self.limit and self.qsize() >= self.limit:
            if timeout is not None and time.monotonic() >= start + timeout:
                message.cancel()
                raise queue.Full
            time.sleep(0.001)
            self.sender._open()
        send = functools.partial(self._send_later, sender.member)
        return _feeder.add(self.key, message.parts, send, lambda: self.cancelled_in == os.getpid())

    def _send(
        self, sender: _native.Sender, parts: list[Any], timeout: float | None, patience: float
    ) -> None:
        if (spill := self.spill) is None:
            return sender.send_parts(parts, timeout, patience)
        parts = spill.place(parts, sender.member)
        try:
            return sender.send_parts(parts, timeout, patience)
        except Error:
            spill.discard(parts)
            raise

    def _send_later(self, member: _native.Member, parts: list[Any]) -> None:
        """Through an end of its own, since the queue may be closed meanwhile."""
        sender = Sender(member, self.sender.name, (sys.maxsize, False))
        self._send(sender._open(), parts, _PATIENCE, _PATIENCE)

    def get(self, block: bool, timeout: float | None) -> Any:
        assert self.receiver is not None
        spill = self.spill  # another thread may close the queue
        try:
            parts = self.receiver._open().receive_parts(timeout if block else 0)
        except TimedOutError:
            raise queue.Empty from None
        return loads(parts if spill is None else spill.fetch(parts))

    def qsize(self) -> int:
        feeder = _feeder.running.get(self.key)
        return self._backlog() + (0 if feeder is None else len(feeder.waiting))

    def _backlog(self) -> int:
        """After `close` others may use the queue. Once none does, this is the last one seen."""
        if not self.sender.closed:
            return self.sender.backlog()
        with contextlib.suppress(GoneError):
            if (member := _native.joined(self.sender.pool_id)) is not None:
                self.last_backlog = Sender(member, self.sender.name, (0, False)).backlog()
        return self.last_backlog

    def cancel_join_thread(self) -> None:
        self.cancelled_in = os.getpid()

    def join_thread(self) -> None:
        if self.cancelled_in != os.getpid() and (feeder := _feeder.running.get(self.key)):
            feeder.join()

    def empty(self) -> bool:
        return self.qsize() == 0

    def close(self) -> None:
        self.last_backlog = self._backlog()
        self.sender.close()
        if self.receiver is not None:
            self.receiver.close()
        if self.key not in _feeder.running:
            self.spill = None


class Queue(Handle[Any], Generic[Item]):
    """`multiprocessing.Queue` through shared memory. A killed process never wedges it.

    What `get` returns is the receiver's own. Only arrays from `pool.empty`, of this queue's `pool`,
    and tensors that are shared already are not copied: both sides then share them.
    """

    def __init__(self, maxsize: int = 0, *, pool: Pool | None = None, ctx: Any = None) -> None:
        """A `maxsize` above 0 bounds the items. Every start method works, whatever `ctx`."""
        limit = min(max(operator.index(maxsize), 0), sys.maxsize)
        if not isinstance(pool, Pool | None):
            raise TypeError(f"pool must be a pinyard.Pool, not {pool!r}")
        self._maxsize = limit or sys.maxsize
        if pool is None:
            transport = Transport.in_common_pool(limit)
        else:
            receiver = Receiver._inbox(pool._open())
            receiver._open_at_fork()
            transport = Transport.over(receiver, limit)
        if transport is not None:
            transport.sender._open_at_fork()
        # Where no pool can be had, this is the standard queue.
        self._through: Any = transport or (ctx or multiprocessing).Queue(limit)
        self._native = self._through

    def _open(self) -> Any:
        through = self._native
        if through is None:
            raise InvalidError(f"Queue {self!r} is closed")
        return through

    @property
    def pool(self) -> Pool:
        """The pool whose arrays travel with no copy."""
        if not isinstance(self._through, Transport):
            raise InvalidError("this Queue has no pool, since this process's limits allow none")
        return Pool._of(self._open().sender._member)

    def put(self, obj: Item, block: bool = True, timeout: float | None = None) -> None:
        """Add a picklable object, or raise `queue.Full`. It stays if this process then ends."""
        through = self._open()
        if not block and through.qsize() >= self._maxsize:  # before the cost of pickling
            raise queue.Full
        through.put(obj, block, timeout)

    def get(self, block: bool = True, timeout: float | None = None) -> Item:
        """Remove the oldest object and return it, or raise `queue.Empty`."""
        return self._open().get(block, timeout)  # type: ignore[no-any-return]

    def put_nowait(self, obj: Item) -> None:
        """`put`, without waiting."""
        self.put(obj, False)

    def get_nowait(self) -> Item:
        """`get`, without waiting."""
        return self.get(False)

    def qsize(self) -> int:
        """The number of items that wait."""
        return int(self._through.qsize())

    def empty(self) -> bool:
        """Whether no item waits."""
        return bool(self._through.empty())

    def full(self) -> bool:
        """Whether `maxsize` items wait."""
        return self.qsize() >= self._maxsize

    def close(self) -> None:
        """End this process's use. Each thread that waits in it gets `InvalidError`."""
        through, self._native = self._native, None
        if through is not None:
            through.close()

    def join_thread(self) -> None:
        """Wait until all that was put is in the queue. As a rule it is once `put` has returned."""
        self._through.join_thread()

    def cancel_join_thread(self) -> None:
        """Let this process exit without `join_thread`."""
        self._through.cancel_join_thread()

    @property
    def _reader(self) -> Any:
        """Programs give the standard queue's to `multiprocessing.connection.wait` and `select`."""
        through = self._open()
        return through.receiver if isinstance(through, Transport) else through._reader

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __getstate__(self) -> dict[str, Any]:
        self._open()
        return vars(self)
