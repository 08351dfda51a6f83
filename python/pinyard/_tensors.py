"""Pickles PyTorch's tensors and storages. Imported only once a message has one.

| The storage                             | travels                                     |
| is in the message's pool                | as a reference to its block                 |
| is otherwise shared, or not on the CPU  | as PyTorch sends it                         |
| is any other                            | as a copy of what the message's views need  |

If the first view of a storage is a small part of it, what to copy is known only when all of the
object has been pickled. A second pickle around that one then makes the storages first.
"""

from __future__ import annotations

import contextlib
import os
import pickle
from typing import Any

import torch

from . import _native, _storages, _views
from ._buffers import is_dense
from ._message import LARGE, Call, Message, stays_in_pickle
from ._views import View

# Each takes a storage, an offset, a shape and strides, and then further arguments.
_REBUILDERS = [
    getattr(torch._utils, name)
    for name in ("_rebuild_tensor_v2", "_rebuild_tensor_v3", "_rebuild_qtensor")
    if hasattr(torch._utils, name)
]
_QUIET = {"_internal": True} if hasattr(torch.Tensor, "untyped_storage") else {}
# A name is quicker to pickle than the dtype itself.
_DTYPE_NAMES = {kind: name for name, kind in vars(torch).items() if type(kind) is torch.dtype}
_has_names = getattr(torch.Tensor, "has_names", lambda tensor: False)


class _Copied:
    """A storage of which a message has parts."""

    def __init__(self, number: int, memory: memoryview) -> None:
        self.number, self.memory = number, memory
        self.views: dict[View, None] = {}


class Tensors:
    """The tensors of one message. The copies in a `batch` arrive as shared storages."""

    def __init__(self, message: Message, pool_id: bytes, batch: bool) -> None:
        self._message, self._pool_id, self._batch = message, pool_id, batch
        self._ways: dict[int, _Copied | Call | None] = {}  # by _cdata; None: PyTorch's way
        self._copied: list[_Copied] = []

    def reduce(self, tensor: Any, registered: Any) -> Any:
        if registered is None:  # a subclass
            return self._with_places(tensor.__reduce_ex__(5), tensor)
        if not (tensor.is_cpu and getattr(registered, "__module__", "").startswith("torch.")):
            return registered(tensor)
        dense = is_dense(tensor)
        if not tensor.is_leaf or (dense and (tensor.requires_grad or _has_names(tensor))):
            registered(tensor)  # for its errors and warnings
        if not dense:
            return self._with_places(tensor.__reduce_ex__(5), tensor)
        shape, dtype = tuple(tensor.shape), tensor.dtype
        storage, item_size = _storages.storage_of(tensor), tensor.element_size()
        view = View(tensor.storage_offset(), shape, tensor.stride(), item_size)
        is_all = tensor.is_contiguous() and tensor.numel() * item_size == storage.nbytes()
        place = self.place(storage, view, is_all and not view.offset)
        marks = tensor.requires_grad, tensor.is_conj(), tensor.is_neg()
        is_parameter = type(tensor) is torch.nn.Parameter
        return _rebuild_tensor, (place, _DTYPE_NAMES[dtype], shape, is_parameter, *marks)

    def reduce_storage(self, storage: Any) -> Any:
        """None for one that goes PyTorch's way."""
        place = self.place(storage, View(0, (storage.nbytes(),), (1,), 1), True)
        return None if self._ways[storage._cdata] is None else (_first, (place,))

    def place(self, storage: Any, view: View, is_all: bool = False) -> Any:
        """What is unpickled as a storage, with the view's offset and strides in it."""
        if not is_all and 0 < storage.nbytes() < view.end():
            raise RuntimeError("the tensor reaches beyond its storage, which has been shrunk")
        key = storage._cdata
        if key not in self._ways:
            self._ways[key] = self._choose_way(storage, None if is_all else view)
        way = self._ways[key]
        if not isinstance(way, _Copied):
            return way or storage, view.offset, view.strides
        way.views[view] = None
        return self._message.add((way.number, view))

    def wrap(self) -> Message:
        """The message to send, now that the object has been pickled."""
        if not self._copied:
            return self._message
        outer = Message()
        outer.reductions = self._message.reductions
        pickled = outer.add_copy(self._message.parts[0])
        storages, places = [], []
        for copied in self._copied:
            pieces, moved = _views.pack(copied.memory, list(copied.views))
            storages.append(outer.add_copy(pieces, 1 if self._batch else LARGE))
            places.append(moved)
        buffers = []
        for part in self._message.parts[1:]:
            if type(part) is tuple:
                number, view = part
                buffers.append((number, *places[number].get(view, (view.offset, view.strides))))
            else:
                buffers.append(
                    outer.add_copy(part, 1) if isinstance(part, list) else outer.add(part)
                )
        call = Call(_load, pickled, storages, buffers, self._batch)
        pickle.Pickler(outer.parts[0], 5, buffer_callback=stays_in_pickle).dump(call)
        return outer

    def _choose_way(self, storage: Any, part: View | None) -> _Copied | Call | None:
        """A Call is pickled next, and once, so its block is in its turn, and views share it."""
        if (block := _storages.block_of(storage)) is not None:
            if (member := block._member) is None or member.id != self._pool_id:
                return None
            if not self._batch:
                _storages.remember(storage)
            share = _storages.share if self._batch else _storages.share_again
            return Call(share, self._message.add(block), block._is_shared_by_address)
        size = storage.nbytes()
        if size == 0 or storage.device.type != "cpu" or storage.is_shared():
            return None
        memory = _native.RawBytes(storage.data_ptr(), size, storage)
        if found := _native.find_block(self._pool_id, memory):
            return Call(_storage_within, self._message.add(found[0]), found[1], size)
        if part is None or _views.is_most_of(size, part.own_bytes()):
            copy = self._message.add_copy([memory], 1 if self._batch else LARGE)
            return Call(_storage_of_copy, copy, self._batch)
        self._copied.append(_Copied(len(self._copied), memoryview(memory)))
        return self._copied[-1]

    def _with_places(self, reduction: Any, tensor: Any) -> Any:
        """PyTorch's reduction, wherever a subclass has put it, sends a view, not its storage."""
        if type(reduction) is not tuple:
            return reduction
        items = list(reduction)
        found = [at for at, item in enumerate(items) if any(item is f for f in _REBUILDERS)]
        for at in range(found[0] + 1, len(items)) if found else ():
            if (view := _view_in(items[at], tensor)) is not None:
                storage, _, shape, _, *rest = items[at]
                dtype = storage.dtype if isinstance(storage, torch.TypedStorage) else None
                place = _LatePlace(self, _untyped(storage), view)
                items[at] = place, items[found[0]], dtype, shape, rest
                items[found[0]] = _rebuild_view
                return tuple(items)
        return tuple([self._with_places(item, tensor) for item in items])


class _LatePlace:
    """Takes its number when the pickler comes to it, since arrays may precede it."""

    def __init__(self, tensors: Tensors, storage: Any, view: View) -> None:
        self._tensors, self._storage, self._view = tensors, storage, view

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self._tensors.place(self._storage, self._view),)


def _view_in(arguments: Any, tensor: Any) -> View | None:
    if type(arguments) is not tuple or len(arguments) < 4:
        return None
    storage, offset, shape, strides = arguments[:4]
    if isinstance(storage, torch.TypedStorage):
        dtype = storage.dtype
    elif isinstance(storage, torch.UntypedStorage):
        dtype = tensor.dtype
    else:
        return None
    if dtype != tensor.dtype or dtype in (torch.quint4x2, torch.quint2x4):  # below a byte each
        return None
    return View(offset, tuple(shape), tuple(strides), tensor.element_size())


def _untyped(storage: Any) -> Any:
    if isinstance(storage, torch.TypedStorage):
        return storage._untyped_storage if _QUIET else storage._storage
    return storage


def _load(pickled: Any, copies: list[Any], buffers: list[Any], batch: bool) -> Any:
    storages = [_storage_of_copy(data, batch) for data in copies]
    ready = [(storages[item[0]], *item[1:]) if type(item) is tuple else item for item in buffers]
    return pickle.loads(pickled, buffers=ready)


def _storage_of_copy(data: Any, batch: bool) -> Any:
    if batch and type(data) is _native.Block:
        return _storages.share(data, False)
    storage = _in_own_file(len(data)) if batch and type(data) is bytearray else None
    if storage is None:
        storage = torch.UntypedStorage(len(data), device="cpu")
    if len(data):
        _native.copy(_native.RawBytes(storage.data_ptr(), len(data), storage), data)
    return storage


def _in_own_file(size: int) -> Any:
    """For a batch that the pool had no room for. A private one would move under NumPy's views."""
    with contextlib.suppress(OSError, RuntimeError), open(_native.memory_file("batch")) as file:
        os.ftruncate(file.fileno(), size)
        return torch.UntypedStorage._new_shared_fd_cpu(file.fileno(), size)
    return None


def _storage_within(block: Any, start: int, size: int) -> Any:
    return _storages.over(memoryview(block)[start : start + size])


def _first(place: Any) -> Any:
    return place[0]


def _rebuild_tensor(
    place: Any, dtype: str, shape: Any, is_parameter: bool, grad: bool, conj: bool, neg: bool
) -> Any:
    storage, offset, strides = place
    tensor = torch.empty(0, dtype=getattr(torch, dtype), device="cpu")
    tensor.set_(storage, offset, shape, strides)
    if conj:
        torch._C._set_conj(tensor, True)
    if neg:
        torch._C._set_neg(tensor, True)
    if is_parameter:
        return torch.nn.Parameter(tensor, requires_grad=grad)
    return tensor.requires_grad_() if grad else tensor


def _rebuild_view(place: Any, rebuild: Any, dtype: Any, shape: Any, rest: list[Any]) -> Any:
    storage, offset, strides = place
    if dtype is not None:
        storage = torch.TypedStorage(wrap_storage=storage, dtype=dtype, **_QUIET)
    return rebuild(storage, offset, shape, strides, *rest)
