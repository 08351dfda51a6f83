"""Pickles what `multiprocessing` can, into a message whose large buffers are not yet copied."""

from __future__ import annotations

import functools
import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any

from . import _native
from ._message import Message, stays_in_pickle


class _Pickler(pickle.Pickler):
    """The extension calls the methods below, and runs no Python code for any other object.

    `registered` is the reducer that `multiprocessing` has for the object's type, or None.
    """

    reducer_override = _native.make_reducer_override(ForkingPickler._extra_reducers)  # type: ignore[attr-defined]

    message: Message
    pool_id: bytes
    batch: bool
    tensors: Any = None

    def reduce_registered(self, obj: Any, registered: Any) -> Any:
        if registered is None:
            return NotImplemented
        self.message.reductions.append(registered(obj))
        return self.message.reductions[-1]

    def reduce_array(self, array: Any, registered: Any) -> Any:
        if registered is not None or type(array) in _copyreg_reducers:
            return self.reduce_registered(array, registered)
        return _array_reducer()(array, self.message, self.pool_id)

    def reduce_block(self, block: _native.Block, registered: Any) -> Any:
        if block._member is None or block._member.id != self.pool_id:
            return NotImplemented
        return _same, (self.message.add(block),)

    def reduce_tensor(self, tensor: Any, registered: Any) -> Any:
        if registered is None and type(tensor) in _copyreg_reducers:
            return NotImplemented
        return self._tensors().reduce(tensor, registered)

    def reduce_storage(self, storage: Any, registered: Any) -> Any:
        reduction = self._tensors().reduce_storage(storage)
        # Importing _tensors may have registered another reducer.
        registered = ForkingPickler._extra_reducers.get(type(storage))  # type: ignore[attr-defined]
        return reduction or self.reduce_registered(storage, registered)

    def _tensors(self) -> Any:
        if self.tensors is None:
            self.tensors = _tensors_class()(self.message, self.pool_id, self.batch)
        return self.tensors


_copyreg_reducers = ForkingPickler._copyreg_dispatch_table  # type: ignore[attr-defined]


@functools.cache
def _array_reducer() -> Any:
    from ._arrays import reduce

    return reduce


@functools.cache
def _tensors_class() -> Any:
    from ._tensors import Tensors

    return Tensors


def _same(block: _native.Block) -> _native.Block:
    return block


def dumps(obj: Any, pool_id: bytes = b"", *, batch: bool = False) -> Message:
    """Blocks of the pool with this id, and arrays and tensors in those, go by reference.

    All else arrives as the receiver's own, but for tensors that are shared already. Those of a
    `batch` arrive as shared ones, as from PyTorch's loader.
    """
    message = Message()
    pickler = _Pickler(message.parts[0], 5, buffer_callback=stays_in_pickle)
    pickler.message, pickler.pool_id, pickler.batch = message, pool_id, batch
    pickler.dump(obj)
    return message if pickler.tensors is None else pickler.tensors.wrap()  # type: ignore[no-any-return]
