"""Pickles NumPy's arrays. Imported only once a message has one."""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np

from . import _native
from ._message import LARGE, Message

_NOT_PLAIN_BYTES = 0x07  # in dtype.flags: NPY_ITEM_HASOBJECT, NPY_LIST_PICKLE, NPY_ITEM_IS_POINTER
# From Python 3.14 on, an array that multiprocessing sends stays read-only, or transposed.
_KEEPS_FLAGS = pickle.DEFAULT_PROTOCOL >= 5


def reduce(array: Any, message: Message, pool_id: bytes) -> Any:
    """As NumPy's own reduction, with one copy on each side, and with the byte order kept."""
    dtype, flags = array.dtype, array.flags
    if dtype.flags & _NOT_PLAIN_BYTES or (not array.nbytes and dtype.isnative):
        return array.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    if not flags.owndata and (found := _native.find_block(pool_id, array)):
        layout = array.shape, dtype, found[1], array.strides, flags.writeable
        return _share, (message.add(found[0]), *layout)
    if _KEEPS_FLAGS and not (flags.writeable and flags.forc):
        reduction = array.__reduce_ex__(5)
        if dtype.isnative or len(reduction) == 2:  # one with a state makes the byte order native
            return reduction
    order = "F" if flags.fnc else "C"
    if not flags.forc:
        array = array.copy()
    data = array.tobytes(order) if array.nbytes < LARGE else message.add_copy([array])
    return _copy, (data, array.shape, dtype, order)


def _copy(data: Any, shape: Any, dtype: Any, order: Any) -> Any:
    array = np.empty(shape, dtype, order)
    _native.copy(array, data)
    return array


def _share(block: Any, shape: Any, dtype: Any, offset: int, strides: Any, writable: bool) -> Any:
    array: Any = np.ndarray(shape, dtype, block, offset, strides)
    array.flags.writeable = writable
    return array
