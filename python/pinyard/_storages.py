"""PyTorch's storages in blocks, which behave as its own shared storages do.

PyTorch knows only its own kind of shared memory, and would move such a storage there to share it,
freeing the block under any NumPy view. So importing this module wraps four methods of
`UntypedStorage`, and its reducer for `multiprocessing`. Other storages pass through unchanged.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import math
import multiprocessing
import os
import pickle
import weakref
from collections.abc import Callable
from multiprocessing import resource_sharer
from multiprocessing.reduction import ForkingPickler
from typing import Any, cast

import torch
from torch.multiprocessing import reductions

from ._channel import Receiver
from ._errors import Error
from ._message import Call
from ._native import Block, Member

# Tensor.untyped_storage came with PyTorch 2.
storage_of: Callable[[Any], Any] = getattr(torch.Tensor, "untyped_storage", None) or (
    torch.Tensor._storage
)

_blocks: weakref.WeakValueDictionary[int, Block] = weakref.WeakValueDictionary()  # by _cdata
_moved: collections.deque[tuple[Any, Block]] = collections.deque()  # with the storage, weakly
_leases: collections.deque[Receiver] = collections.deque()
os.register_at_fork(after_in_child=_leases.clear)
_sharer = resource_sharer._resource_sharer  # type: ignore[attr-defined]


def over(buffer: Any) -> Any:
    """An untyped storage that keeps the buffer alive."""
    return storage_of(torch.frombuffer(buffer, dtype=torch.uint8))


def share(block: Block, by_address: bool) -> Any:
    """A shared storage. Unless `by_address`, NumPy's views of it are copied when they are sent."""
    if _moved:
        _release_moved()
    block._is_shared_by_address = by_address
    storage = over(block)
    _blocks[storage._cdata] = block
    return storage


def share_again(block: Block, by_address: bool) -> Any:
    """As `share`, but a block that this process has sent or received before keeps its storage."""
    storage = reductions.storage_from_cache(torch.UntypedStorage, ("pinyard", block._address))
    if storage is None or storage.data_ptr() != block._address:
        storage = share(block, by_address)
        remember(storage)
    return storage


def remember(storage: Any) -> None:
    """For `share_again`."""
    reductions.shared_cache["pinyard", storage.data_ptr()] = reductions.StorageWeakRef(storage)


def block_of(storage: Any) -> Block | None:
    """The block of a storage that came from `share`."""
    block = _blocks.get(storage._cdata)
    # A new storage may have the _cdata of one that has ended.
    if block is None or block._address != storage.data_ptr():
        return None
    return block


def empty(allocate: Callable[[int], Block], shape: tuple[int, ...], dtype: Any) -> Any:
    tensor = torch.empty(0, dtype=dtype, device="cpu")
    size = math.prod(shape) * tensor.element_size()
    return tensor.set_(share(allocate(size), True), 0, shape) if size else tensor.new_empty(shape)


# Run by whoever unpickles a Lease. Its interpreter may lack pinyard, or room for the pool.
_CLAIM = """
try:
    from pinyard._storages import claim
    storage = claim(place)
except (ImportError, MemoryError):
    from multiprocessing.resource_sharer import _resource_sharer
    with _resource_sharer.get_connection(sender) as connection:
        storage = connection.recv()
"""


class Lease:
    """A reference to a block, which is unpickled as its storage.

    As with the descriptors that PyTorch passes, the sender must live until then, and keeps what is
    never unpickled until it ends.
    """

    def __init__(self, member: Member, block: Block) -> None:
        _drop_some(_leases, lambda inbox: not inbox.backlog())
        inbox = Receiver._inbox(member)
        inbox.sender().send(block)
        self.place = pickle.dumps((member, inbox.name, block._is_shared_by_address))
        self.sender = _sharer.register(self._send_as_stock, lambda: None)
        weakref.finalize(inbox, _sharer._cache.pop, self.sender[1], None)
        _leases.append(inbox)

    def detach(self) -> Any:
        return claim(self.place)

    def _send_as_stock(self, connection: Any, pid: int) -> None:
        function, arguments = _stock_reduce(self.detach())
        connection.send(Call(function, *arguments))

    def __reduce__(self) -> tuple[Any, ...]:
        return eval, (f"exec({_CLAIM!r}) or storage", {"place": self.place, "sender": self.sender})


def claim(place: bytes) -> Any:
    member, name, by_address = pickle.loads(place)
    return share_again(Receiver(member, name, (True, 0)).receive(0), by_address)


def _reduce(storage: Any) -> Any:
    block = block_of(storage)
    if block is not None and (member := block._member) is not None and not _must_outlive_sender():
        with contextlib.suppress(Error, OSError):
            remember(storage)
            return cast, (None, Lease(member, block))  # an identity that every Python has
    return _stock_reduce(storage)


def _must_outlive_sender() -> bool:
    """With PyTorch's files in /dev/shm, a child may exit before what it has sent is received."""
    by_file = torch.multiprocessing.get_sharing_strategy() == "file_system"
    return bool(by_file) and multiprocessing.parent_process() is not None


def _drop_some(entries: collections.deque[Any], has_ended: Callable[[Any], bool]) -> None:
    """Looks at a few each time, so that many cost no more."""
    with contextlib.suppress(IndexError):  # another thread was faster
        for _ in range(min(len(entries), 4)):
            if not has_ended(entry := entries.popleft()):
                entries.append(entry)


def _release_moved() -> None:
    _drop_some(_moved, lambda entry: bool(entry[0].expired()))


def _keep_for_views(storage: Any, block: Block) -> None:
    _release_moved()
    _moved.append((reductions.StorageWeakRef(storage), block))


def _wrap(name: str, answer: Callable[[Any, Block], Any]) -> None:
    """For a storage in a block, the method returns `answer`, unless that is None."""
    stock = getattr(torch.UntypedStorage, name)

    @functools.wraps(stock)
    def method(storage: Any, *arguments: Any, **options: Any) -> Any:
        block = block_of(storage)
        result = None if block is None else answer(storage, block)
        return stock(storage, *arguments, **options) if result is None else result

    setattr(torch.UntypedStorage, name, method)


_wrap("is_shared", lambda storage, block: True)
_wrap("share_memory_", lambda storage, block: storage)
# Whoever asks for a descriptor or a file gets one, and the storage moves.
_wrap("_share_fd_cpu_", _keep_for_views)
_wrap("_share_filename_cpu_", _keep_for_views)
_stock_reduce = ForkingPickler._extra_reducers[torch.UntypedStorage]  # type: ignore[attr-defined]
ForkingPickler.register(torch.UntypedStorage, _reduce)
