"""Pickles into a block, and out of one, with one copy each way.

The bytes are an ordinary pickle, which `pickle.loads` can read in a process without pinyard.
"""

from __future__ import annotations

import functools
import io
import os
import pickle
import sys
import time
import weakref
from multiprocessing import parent_process, util
from multiprocessing.reduction import ForkingPickler
from typing import Any

from .. import _native
from . import pools, state

# By the id of its block, each pickle that has not been sent yet.
unsent: weakref.WeakValueDictionary[int, memoryview] = weakref.WeakValueDictionary()

_GRACE = 2  # seconds
_NOT_PLAIN_BYTES = 0x07  # in dtype.flags: NPY_ITEM_HASOBJECT, NPY_LIST_PICKLE, NPY_ITEM_IS_POINTER
# Protocol 5 keeps an array read-only. Before it is the default, programs do not expect that.
_REDUCES_ARRAYS = pickle.DEFAULT_PROTOCOL < 5

_METHODS = vars(ForkingPickler)
_STOCK_METHODS = {
    name: method
    for name, method in _METHODS.items()
    if name.startswith("_") or name in ("register", "loads", "dumps")
}
_IS_STOCK_AT_FIRST = ForkingPickler.loads is pickle.loads and all(
    getattr(method, "__module__", None) == "multiprocessing.reduction"
    for method in (ForkingPickler.__init__, ForkingPickler.dumps)
)
_COPYREG_REDUCERS, _OWN_REDUCERS = _METHODS["_copyreg_dispatch_table"], _METHODS["_extra_reducers"]


def is_stock(pickler: object) -> bool:
    """Programs put dill or cloudpickle in the place of the standard pickler, or of its methods."""
    return pickler is ForkingPickler and _IS_STOCK_AT_FIRST and _METHODS == _STOCK_METHODS


class Pieces(list[Any]):
    """A file for a pickler, which writes each large `bytes` or buffer as the object itself."""

    __slots__ = ()
    write = _native.append_piece


def _reduce_array(array: Any) -> Any:
    """NumPy's reduction for protocol 4, with the array's own memory in place of a copy as bytes."""
    if array.nbytes * 8 < state.threshold:
        return array.__reduce__()
    flags, dtype = array.flags, array.dtype
    if dtype.flags & _NOT_PLAIN_BYTES or not flags.forc:
        return array.__reduce__()
    function, arguments, (version, *_) = type(array)(0).__reduce__()
    return function, arguments, (version, array.shape, dtype, flags.fnc, bytes_of(array))


def bytes_of(array: Any) -> pickle.PickleBuffer:
    """Is pickled as `bytes` would be, with no copy."""
    return pickle.PickleBuffer(memoryview(_native.RawBytes(array)).toreadonly())


class _Pickler(pickle.Pickler):
    """`ForkingPickler`, whose copy of its reducers would be half the cost of a small message.

    The extension calls these methods. `registered` is the reducer for the object's type, or None.
    """

    __slots__ = ()
    reducer_override = _native.make_reducer_override(_OWN_REDUCERS)

    def reduce_registered(self, obj: Any, registered: Any) -> Any:
        return NotImplemented if registered is None else registered(obj)

    reduce_block = reduce_tensor = reduce_registered

    def reduce_array(self, array: Any, registered: Any) -> Any:
        if _REDUCES_ARRAYS and registered is None and type(array) not in _COPYREG_REDUCERS:
            return _reduce_array(array)
        return self.reduce_registered(array, registered)

    def reduce_storage(self, storage: Any, registered: Any) -> Any:
        is_untyped = type(storage) is getattr(sys.modules["torch"], "UntypedStorage", None)
        if registered is not None and is_untyped and storage.nbytes() >= state.threshold:
            from . import pytorch

            pytorch.share_in_pool(storage)
            _await_receivers_at_exit(os.getpid())
            registered = _OWN_REDUCERS[type(storage)]  # that may have registered another
        return self.reduce_registered(storage, registered)


@functools.cache
def _await_receivers_at_exit(pid: int) -> None:
    util.Finalize(None, await_receivers, exitpriority=-10)


def await_receivers() -> None:
    """As with PyTorch's own, a tensor's sender must live until it is received.

    A program may win that race only because PyTorch is slower, so a child waits a little to exit.
    """
    storages = sys.modules.get("pinyard._storages")
    if storages is not None and util.is_exiting() and parent_process() is not None:
        deadline = time.monotonic() + _GRACE
        for lease in list(storages._leases):
            while lease.backlog() and time.monotonic() < deadline:
                time.sleep(0.001)


# Making a pickler is a third of the cost of a small message. A larger one would leave a large memo,
# which every later message would have to clear.
_spares: list[tuple[_Pickler, Pieces]] = []
_MOST_FOR_A_SPARE = 1024


def dumps(obj: Any, under_gil: bool = False) -> Any:
    """In place of `ForkingPickler.dumps`.

    A queue's feeder copies `under_gil`, as the standard one does: `put` has returned by then, and
    its caller could change an array halfway.
    """
    try:
        pickler, pieces = _spares.pop()
    except IndexError:
        pieces = Pieces()
        pickler = _Pickler(pieces, 5)
    pickler.dump(obj)
    data = gather(pieces, under_gil)
    if len(data) <= _MOST_FOR_A_SPARE:
        pieces.clear()
        pickler.clear_memo()
        _spares.append((pickler, pieces))
    return data


def gather(pieces: Pieces, under_gil: bool = False) -> Any:
    """A copy of the pieces as one buffer, which is in the pool if it is large."""
    if len(pieces) == 1 and len(pieces[0]) < state.threshold:
        return pieces[0]
    size = _native.size_of(pieces)
    block: Any = pools.allocate(size) if size >= state.threshold else None
    if block is None:
        return b"".join([piece if type(piece) is bytes else piece.raw() for piece in pieces])
    (_native.copy_under_gil if under_gil else _native.copy)(block, pieces)
    unsent[id(block)] = view = memoryview(block)
    return view


def loads(data: Any) -> Any:
    """In place of `pickle.loads`."""
    if type(data) is bytes:
        return pickle.loads(data)
    _native.keep_heap_for(len(data))
    return pickle.load(io.BufferedReader(_File(memoryview(data))))


class _File(io.RawIOBase):
    """The unpickler has a file fill each large object, which is then done without the GIL."""

    def __init__(self, view: memoryview) -> None:
        self._left = view

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        size = min(len(target), len(self._left))
        _native.fill(target[:size], self._left[:size])
        self._left = self._left[size:]
        return size
