"""PyTorch's DataLoader, with its batches in a pool.

PyTorch's loader runs as it is. It takes its queues, its event and its processes from a
multiprocessing context, and is given one in which those need neither /dev/shm nor descriptors.
"""

from __future__ import annotations

import functools
import multiprocessing
import os
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.utils.data
from torch._utils import ExceptionWrapper

from . import _tensors
from ._errors import ExhaustedError
from ._pickling import LARGE
from ._pool import Pool, common_pool
from ._queue import Queue, Transport

__all__ = ["DataLoader"]

Sample = TypeVar("Sample", covariant=True)

# Keeps the pool, and so its pages, between a loader's epochs. It is no attribute of the loader,
# which may be copied or pickled.
_pools: weakref.WeakKeyDictionary[object, Pool] = weakref.WeakKeyDictionary()


class DataLoader(torch.utils.data.DataLoader[Sample]):  # type: ignore[misc]
    """`torch.utils.data.DataLoader`: the same arguments, and equal batches in the same order.

    Workers stack their batches straight into shared memory, which needs no size, no /dev/shm and
    no descriptor for each batch. A batch stays valid for as long as it lives.
    """

    def _get_iterator(self) -> Any:
        if self.num_workers == 0:
            return super()._get_iterator()
        _pools[self] = pool = common_pool()
        loader = _WithContext(self, _Context(self.multiprocessing_context, pool))
        return torch.utils.data.DataLoader._get_iterator(loader)


class _WithContext:
    """The loader as its iterator sees it. Frameworks copy a loader's own attributes to another."""

    def __init__(self, loader: object, context: _Context) -> None:
        self._loader, self.multiprocessing_context = loader, context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


class _WorkerQueue(Queue[Any]):
    def __init__(self, home: Pool, batches: Pool) -> None:
        self._native = Transport.create(home, batches, owned=True)

    def close(self) -> None:
        """PyTorch closes queues that it may still put to; they end with its iterator."""


class _ResultQueue(_WorkerQueue):
    """Its addressee is the iterator, whose end frees the batches that wait or are yet to come."""

    def __init__(self, home: Pool, batches: Pool) -> None:
        super().__init__(home, batches)
        self.pid = os.getpid()

    def put(self, obj: Any, block: bool = True, timeout: float | None = None) -> None:
        try:
            super().put(obj, block, timeout)
        except Exception:
            # Such as a batch that cannot be pickled: the loop that waits for it raises this.
            failure = ExceptionWrapper(where="while a DataLoader worker sent its batch")
            super().put((obj[0], failure), block, timeout)

    def discard(self) -> None:
        if self.pid == os.getpid():
            self._open().end.discard()

    def __del__(self) -> None:
        if not self.closed:
            self.discard()


class _DoneEvent:
    """Set when the iterator shuts down. The standard Event has a lock, which a kill can wedge."""

    def __init__(self, flag: _WorkerQueue, results: _ResultQueue) -> None:
        self.flag, self.results = flag, results

    def set(self) -> None:
        self.flag.put(None)
        self.results.discard()

    def is_set(self) -> bool:
        return not self.flag.empty()


class _Context:
    """The context of one iterator. Its queues share a pool, which ends with them."""

    def __init__(self, given: Any, batches: Pool) -> None:
        self.given, self.batches, self.home = given or multiprocessing, batches, Pool()
        self.results = _ResultQueue(self.home, batches)
        self.unused_results = [self.results]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.given, name)

    def Queue(self) -> Any:  # noqa: N802
        """PyTorch asks for the queue of results first, and then for one for each worker."""
        if self.unused_results:
            return self.unused_results.pop()
        return _WorkerQueue(self.home, self.batches)

    def Event(self) -> Any:  # noqa: N802
        return _DoneEvent(_WorkerQueue(self.home, self.batches), self.results)

    def Process(self, *, target: Callable[..., None], **options: Any) -> Any:  # noqa: N802
        return self.given.Process(target=functools.partial(_work, self.batches, target), **options)


def _work(batches: Pool, loop: Callable[..., None], *arguments: Any, **options: Any) -> None:
    """Runs a worker, in which the storage that a batch is stacked into comes from the pool.

    Replacing that one step also serves each collate_fn that calls or imitates the default one.
    """
    storage: Any = torch.UntypedStorage
    in_dev_shm = storage._new_shared

    def new_shared(size: int, *, device: Any = "cpu") -> Any:
        if torch.device(device).type != "cpu":
            return in_dev_shm(size, device=device)
        try:
            return _tensors.storage_over(batches.allocate(size)) if size >= LARGE else storage(size)
        except ExhaustedError:
            return storage(size)

    storage._new_shared = staticmethod(new_shared)
    loop(*arguments, **options)
