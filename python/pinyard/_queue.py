"""A queue of Python objects between processes."""

from __future__ import annotations

import operator
import pickle
import queue
import sys
import weakref
from typing import Any, Generic, TypeVar

from . import _native, _pickling
from ._handle import Handle, keep_for_spawned_child
from ._pool import Pool

Item = TypeVar("Item")


class Transport:
    """A process's one end of a queue, which lies at `place` in the pool `home`.

    Buffers go through the pool `data` while that has room. If it outlives the queue, the last
    process frees what nobody got, unless one that owns the queue will `discard` it.
    """

    _ends: weakref.WeakValueDictionary[tuple[Pool, int], Transport] = weakref.WeakValueDictionary()

    def __init__(self, home: Pool, data: Pool, place: int, limit: int, owned: bool) -> None:
        self.home, self.data, self.place, self.limit, self.owned = home, data, place, limit, owned
        self.members = tuple(pool._open() for pool in dict.fromkeys((data, home)))
        self.end = _native.QueueEnd(home._open(), data._open(), place)
        if data != home and not owned:
            self.end.discard_when_last()
        self._ends[home, place] = self

    @classmethod
    def create(cls, home: Pool, data: Pool, limit: int = 0, owned: bool = False) -> Transport:
        return cls(home, data, _native.create_queue(home._open(), limit), limit, owned)

    @classmethod
    def _join(cls, home: Pool, data: Pool, place: int, limit: int, owned: bool) -> Transport:
        return cls._ends.get((home, place)) or cls(home, data, place, limit, owned)

    def __reduce__(self) -> tuple[Any, ...]:
        keep_for_spawned_child(self)
        return self._join, (self.home, self.data, self.place, self.limit, self.owned)


class Queue(Handle[Transport], Generic[Item]):
    """`multiprocessing.Queue` through shared memory. A killed process never wedges it.

    An array or tensor is copied once, by `put`. One that is in the queue's `pool` already is not
    copied, so both sides then share it. Give several queues one pool to pass arrays along them.
    """

    def __init__(self, maxsize: int = 0, *, pool: Pool | None = None, ctx: object = None) -> None:
        """A `maxsize` above 0 bounds the items. Every start method works, whatever `ctx`."""
        limit = min(max(operator.index(maxsize), 0), sys.maxsize)
        if not isinstance(pool, Pool | None):
            raise TypeError(f"pool must be a pinyard.Pool, not {pool!r}")
        home = Pool()
        self._native = Transport.create(home, home if pool is None else pool._copy(), limit)

    @property
    def pool(self) -> Pool:
        """The pool whose arrays travel with no copy."""
        return self._open().data._copy()

    def put(self, obj: Item, block: bool = True, timeout: float | None = None) -> None:
        """Add a picklable object, or raise `queue.Full`. It stays if this process then ends."""
        transport = self._open()
        message = _pickling.dump(obj, transport.members)
        if not transport.end.put(message, message.buffers, timeout if block else 0):
            raise queue.Full

    def get(self, block: bool = True, timeout: float | None = None) -> Item:
        """Remove the oldest object and return it, or raise `queue.Empty`."""
        parts = self._open().end.get(timeout if block else 0)
        if not parts:
            raise queue.Empty
        item: Item = pickle.loads(parts[0], buffers=parts[1:])
        return item

    def put_nowait(self, obj: Item) -> None:
        """`put`, without waiting."""
        self.put(obj, False)

    def get_nowait(self) -> Item:
        """`get`, without waiting."""
        return self.get(False)

    def qsize(self) -> int:
        """The number of items that wait."""
        return self._open().end.size()

    def empty(self) -> bool:
        """Whether no item waits."""
        return self.qsize() == 0

    def full(self) -> bool:
        """Whether `maxsize` items wait."""
        return 0 < self._open().limit <= self.qsize()

    def join_thread(self) -> None:
        """Do nothing: there is no feeder thread, and an item is in the queue once `put` returns."""

    def cancel_join_thread(self) -> None:
        """Do nothing, as `join_thread`."""

    def __getstate__(self) -> dict[str, Any]:
        self._open()
        return vars(self)
