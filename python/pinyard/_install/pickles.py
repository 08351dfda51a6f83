"""Pickles into a block, and out of one, with one copy each way.

The bytes are an ordinary pickle, which `pickle.loads` can read in a process without pinyard. Only
one with PyTorch's tensors names functions of ours.
"""

from __future__ import annotations

import io
import pickle
import struct
import weakref
from multiprocessing.reduction import ForkingPickler
from typing import Any

from .. import _message, _native, _pickling
from . import offers, state

# The blocks that hold a pickle. Nobody writes to them again, so a reader may be given them.
blocks: weakref.WeakSet[_native.Block] = weakref.WeakSet()

_NOT_PLAIN_BYTES = 0x07  # in dtype.flags: NPY_ITEM_HASOBJECT, NPY_LIST_PICKLE, NPY_ITEM_IS_POINTER

# Around the parts of a message with tensors, these make the pickle of `_message.loads([parts])`.
_BEFORE_PARTS = pickle.PROTO + b"\x05" + pickle.GLOBAL + b"pinyard._message\nloads\n" + pickle.MARK
_BEFORE_PART = struct.Struct("<cQ")
_AFTER_PARTS = pickle.LIST + pickle.TUPLE1 + pickle.REDUCE + pickle.STOP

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


def is_stock(pickler: object) -> bool:
    """Programs put dill or cloudpickle in the place of the standard pickler, or of its methods."""
    return pickler is ForkingPickler and _IS_STOCK_AT_FIRST and _METHODS == _STOCK_METHODS


def reduce_array(array: Any) -> Any:
    """NumPy's reduction for protocol 4, with the array's own memory in place of a copy as bytes."""
    flags, dtype = array.flags, array.dtype
    if array.nbytes < state.threshold // 8 or dtype.flags & _NOT_PLAIN_BYTES or not flags.forc:
        return array.__reduce__()
    function, arguments, (version, *_) = type(array)(0).__reduce__()
    return function, arguments, (version, array.shape, dtype, flags.fnc, bytes_of(array))


def bytes_of(array: Any) -> pickle.PickleBuffer:
    """Is pickled as `bytes` would be, with no copy."""
    return pickle.PickleBuffer(memoryview(_native.RawBytes(array)).toreadonly())


class _Pickler(_pickling._Pickler):
    pool_id, batch = b"", False

    def reduce_array(self, array: Any, registered: Any) -> Any:
        # Protocol 5 keeps an array read-only. Before it is the default, programs do not expect that.
        if registered or pickle.DEFAULT_PROTOCOL >= 5 or type(array) in _pickling._copyreg_reducers:
            return self.reduce_registered(array, registered)
        return reduce_array(array)


def dumps(obj: Any) -> Any:
    """In place of `ForkingPickler.dumps`."""
    message = _message.Message()
    pieces = message.parts[0]
    pickler = _Pickler(pieces, 5, buffer_callback=_message.stays_in_pickle)
    pickler.message = message
    pickler.dump(obj)
    if pickler.tensors is not None:
        pieces = _pieces_of(pickler.tensors.wrap().parts)
    return gather(pieces)


def _pieces_of(parts: list[Any]) -> list[Any]:
    pieces: list[Any] = [_BEFORE_PARTS]
    for part in parts:
        pieces += [_BEFORE_PART.pack(pickle.BINBYTES8, _native.size_of(part)), *part]
    return [*pieces, _AFTER_PARTS]


def gather(pieces: list[Any]) -> Any:
    """A copy of the pieces as one buffer, which is in the pool if it is large."""
    if len(pieces) == 1 and len(pieces[0]) < state.threshold:
        return pieces[0]
    size = _native.size_of(pieces)
    block = offers.allocate(size) if size >= state.threshold else None
    if block is None:
        return memoryview(_message.join(pieces))
    _native.copy(block, pieces)
    blocks.add(block)
    return memoryview(block)


def loads(data: Any) -> Any:
    """In place of `pickle.loads`."""
    if type(data) is not _native.Block:
        return pickle.loads(data)
    view = memoryview(data)
    if view[: len(_BEFORE_PARTS)] != _BEFORE_PARTS:
        return pickle.load(io.BufferedReader(_File(view)))
    parts, end = [], len(_BEFORE_PARTS)
    while view[end] == pickle.BINBYTES8[0]:
        start = end + _BEFORE_PART.size
        end = start + _BEFORE_PART.unpack_from(view, end)[1]
        parts.append(view[start:end])
    return _message.loads(parts)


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
