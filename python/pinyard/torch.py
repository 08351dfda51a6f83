"""PyTorch's DataLoader, with its batches in a pool.

PyTorch's loader runs as it is. It takes its queues, its event and its processes from a
multiprocessing context, and is given one in which those need neither /dev/shm nor descriptors.
"""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.utils.data
from torch._utils import ExceptionWrapper
from torch.utils.data._utils.collate import collate_tensor_fn
from torch.utils.data.dataloader import DataLoader as _StockLoader

from . import _storages
from ._channel import Sender
from ._errors import Error, GoneError
from ._native import Member
from ._queue import Transport

__all__ = ["DataLoader"]

Sample = TypeVar("Sample", covariant=True)


def with_pool(loader: Any) -> Any:
    """The loader as PyTorch's iterator must see it to use the pool; itself if it cannot."""
    if loader.num_workers == 0 or isinstance(loader, _WithContext):
        return loader
    results = Transport.in_common_pool(at_fork=False)
    if results is None:
        return loader
    return _WithContext(
        loader, _Context(loader.multiprocessing_context or multiprocessing, results)
    )


class DataLoader(_StockLoader[Sample]):  # type: ignore[misc]
    """`torch.utils.data.DataLoader`: the same arguments, and equal batches in the same order.

    Workers stack their batches straight into shared memory, which needs no size, no /dev/shm and
    no descriptor for each batch. A batch stays valid for as long as any view of it lives.
    """

    def _get_iterator(self) -> Any:
        # Not through torch.utils.data.DataLoader, in whose place a program may put this class.
        return _StockLoader._get_iterator(with_pool(self))


class _WithContext:
    """The loader as its iterator sees it. Frameworks copy a loader's own attributes to another."""

    def __init__(self, loader: object, context: _Context) -> None:
        self._loader, self.multiprocessing_context = loader, context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


class _IndexQueue:
    """From the iterator to one worker."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport

    def put(self, obj: Any) -> None:
        self.transport.put(obj, True, None)

    def get(self, timeout: float | None = None) -> Any:
        try:
            return self.transport.get(True, timeout)
        except GoneError:  # the iterator ended before this worker began
            return None

    def qsize(self) -> int:
        return self.transport.qsize()

    def empty(self) -> bool:
        return self.transport.empty()

    def close(self) -> None:
        """PyTorch closes queues that it may still put to; they end with its iterator."""

    def cancel_join_thread(self) -> None:
        self.transport.cancel_join_thread()


class _ResultQueue(_IndexQueue):
    """From the workers to the iterator. Only that receives, so its end frees the batches that wait.

    It is also the event that tells the workers to stop, since the standard one has a lock that a
    kill can wedge.
    """

    has_ended = False  # before a spawned worker could open it

    def put(self, obj: Any) -> None:
        if self.has_ended:
            return
        with contextlib.suppress(GoneError):
            try:
                self.transport.put(obj, True, None, batch=True)
            except GoneError:
                raise
            except Exception:
                # Such as a batch that cannot be pickled: the loop that waits for it raises this.
                failure = ExceptionWrapper(where="while a DataLoader worker sent its batch")
                self.transport.put((obj[0], failure), True, None)

    def get(self, timeout: float | None = None) -> Any:
        return self.transport.get(True, timeout)

    def cancel_join_thread(self) -> None:
        if not self.has_ended:
            super().cancel_join_thread()

    def set(self) -> None:
        if self.transport.receiver is not None:
            self.transport.receiver.close()

    def is_set(self) -> bool:
        return self.has_ended or not self.transport.sender.has_receiver()

    def __getstate__(self) -> tuple[Any, ...]:
        sender = self.transport.sender
        return sender._member, sender.name, self.transport.spill

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        member, name, spill = state
        try:
            self.transport = Transport(None, Sender(member, name, (sys.maxsize, False)), spill)
        except GoneError:
            self.has_ended = True


class _Context:
    """The context of one iterator."""

    def __init__(self, given: Any, results: Transport) -> None:
        self.given, self.member = given, results.sender._member
        self.results = _ResultQueue(results)
        self.unused_results = [self.results]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.given, name)

    def Queue(self) -> Any:  # noqa: N802
        """PyTorch asks for the queue of results first, and then for one for each worker."""
        if self.unused_results:
            return self.unused_results.pop()
        transport = Transport.in_common_pool(at_fork=False)
        return self.given.Queue() if transport is None else _IndexQueue(transport)

    def Event(self) -> Any:  # noqa: N802
        return self.results

    def Process(self, *, target: Callable[..., None], **options: Any) -> Any:  # noqa: N802
        return self.given.Process(target=functools.partial(_work, self.member, target), **options)


def _work(member: Member, loop: Callable[..., None], *arguments: Any, **options: Any) -> None:
    """Runs a worker, in which the storage that a batch is stacked into comes from the pool.

    Replacing that one step also serves each collate_fn that calls or imitates the default one.
    """
    kind: Any = torch.UntypedStorage
    in_dev_shm, cpu = kind._new_shared, torch.device("cpu")

    def new_shared(size: int, *, device: Any = "cpu") -> Any:
        if device != cpu and torch.device(device).type != "cpu":
            return in_dev_shm(size, device=device)
        try:
            block = member.allocate_if_spare(size) if size else None
        except Error:
            block = None
        storage = kind(size, device="cpu") if block is None else _storages.share(block, False)
        # PyTorch's is zero. Its own collation, which calls through TypedStorage, overwrites all.
        caller = sys._getframe(1).f_back
        if caller is None or caller.f_code is not collate_tensor_fn.__code__:
            storage.fill_(0)
        return storage

    kind._new_shared = staticmethod(new_shared)
    loop(*arguments, **options)
