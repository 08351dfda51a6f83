"""Splits an object into a pickle and the buffers that travel beside it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable
from multiprocessing.reduction import ForkingPickler
from pickle import PickleBuffer
from typing import Any

import numpy as np

from . import _native
from ._errors import ExhaustedError

# Smaller buffers are cheaper inside the pickle, unless they are in the pool already.
LARGE = 8 << 10


class Message(list[Any]):
    """The pieces of a pickle, as the file that it is written to, and its buffers."""

    __slots__ = ("buffers", "members")
    write = list.append

    def __init__(self, members: tuple[_native.Member, ...]) -> None:
        self.members = members
        self.buffers: list[Any] = []

    def in_pool(self, address: int, size: int) -> bool:
        return any(_native.holds(member, address, size) for member in self.members)

    def stays_in_pickle(self, buffer: PickleBuffer) -> bool:
        raw = buffer.raw()
        if raw.nbytes < LARGE and not self.in_pool(_native.address_of(raw), raw.nbytes):
            return True
        self.buffers.append(raw)
        return False

    def scratch(self, size: int) -> Any:
        """Room for something that has to be gathered; in the pool, that is its only copy."""
        try:
            return self.members[0].allocate(size, 0) if size >= LARGE else bytearray(size)
        except ExhaustedError:
            return bytearray(size)


class _Pickler(ForkingPickler):
    """Pickles what `multiprocessing` can."""

    message: Message

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is np.ndarray:
            return _reduce_array(obj, self.message)
        if kind is _native.Block:
            return _as_block, (PickleBuffer(obj),)
        if not callable(obj) and sys.modules.get("torch"):
            return _tensors().reduce(obj, self.message)
        return NotImplemented


@functools.cache
def _tensors() -> Any:
    from . import _tensors as module

    return module


def dump(obj: Any, members: tuple[_native.Member, ...]) -> Message:
    message = Message(members)
    pickler = _Pickler(message, 5, True, message.stays_in_pickle)  # type: ignore[call-arg,arg-type]
    pickler.message = message
    pickler.dump(obj)
    return message


def as_buffer(data: Any) -> Any:
    """The object itself, or the bytes of a tensor, which lacks the buffer protocol."""
    if sys.modules.get("torch") and isinstance(data, sys.modules["torch"].Tensor):
        return _tensors().bytes_of(data)
    return data


def extent(shape: Iterable[int], strides: Iterable[int], item_size: int) -> tuple[int, int]:
    """The bytes that an array with elements spans: how many precede its first element, and all."""
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    before = sum([-reach for reach in reaches if reach < 0])
    return before, sum(reaches) + 2 * before + item_size


def _reduce_array(array: Any, message: Message) -> Any:
    """NumPy's own reduction copies strided arrays and dates, and makes copies read-only."""
    if array.dtype.hasobject or array.nbytes == 0:
        return array.__reduce__()
    before, size = extent(array.shape, array.strides, array.itemsize)
    start = array.__array_interface__["data"][0] - before
    shared = message.in_pool(start, size)
    if not shared and array.nbytes < LARGE:
        return array.__reduce__()
    if shared or array.flags.forc:
        memory = _native.memory_at(start, size, array)
    else:
        memory, before = message.scratch(array.nbytes), 0
        gathered: Any = np.ndarray(array.shape, array.dtype, memory)
        gathered[...] = array
        array = gathered
    writable = array.flags.writeable or not shared
    layout = array.shape, array.dtype, before, array.strides, writable
    return _restore_array, (PickleBuffer(memory), *layout)


def _restore_array(
    block: Any, shape: Any, dtype: Any, offset: int, strides: Any, writable: bool
) -> Any:
    array: Any = np.ndarray(shape, dtype, block, offset, strides)
    array.flags.writeable = writable
    return array


def _as_block(data: Any) -> _native.Block:
    from ._pool import restore_block

    return data if isinstance(data, _native.Block) else restore_block(data)
