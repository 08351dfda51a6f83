"""PyTorch's tensors in pool memory. Imported only once the program has imported PyTorch."""

from __future__ import annotations

import math
from collections.abc import Callable
from pickle import HIGHEST_PROTOCOL, PickleBuffer
from typing import Any

import torch

from . import _native
from ._errors import InvalidError
from ._pickling import Message, extent


def empty(allocate: Callable[[int], Any], shape: tuple[int, ...], dtype: Any) -> Any:
    size = math.prod(shape) * torch.empty(0, dtype=dtype).element_size()
    if size == 0:
        return torch.empty(shape, dtype=dtype)
    return torch.frombuffer(allocate(size), dtype=dtype).view(shape)


def storage_over(buffer: Any) -> Any:
    """An untyped storage that keeps the buffer alive."""
    if len(buffer) == 0:
        return torch.UntypedStorage()
    tensor = torch.frombuffer(buffer, dtype=torch.uint8)
    if hasattr(tensor, "untyped_storage"):
        return tensor.untyped_storage()
    return tensor.storage().untyped()  # before PyTorch 2


def bytes_of(tensor: Any) -> Any:
    if not (_is_dense(tensor) and tensor.is_contiguous()):
        raise InvalidError("only a contiguous tensor on the CPU can be used as bytes")
    # NumPy's view keeps the storage from being resized.
    return tensor.detach().reshape(-1).view(torch.uint8).numpy()


def reduce(obj: Any, message: Message) -> Any:
    """In place of PyTorch's reducers for the CPU, which make a segment in /dev/shm each time."""
    if isinstance(obj, torch.Tensor):
        if obj.device.type != "cpu":
            return NotImplemented
        if obj.is_conj() or obj.is_neg():  # PyTorch 1 pickles them without their sign
            obj = obj.resolve_conj().resolve_neg()
        plain = type(obj) is torch.Tensor and not vars(obj) and _is_dense(obj)
        if plain and obj.numel() != 0 and not _has_names(obj):
            return _reduce_tensor(obj, message)
        # This comes back here with the tensor's parts or its storage.
        return obj.__reduce_ex__(HIGHEST_PROTOCOL)
    if isinstance(obj, torch.TypedStorage):
        untyped = vars(obj).get("_untyped_storage", vars(obj).get("_storage"))
        if untyped.device.type == "cpu":
            return _restore_typed_storage, (untyped, obj.dtype)
    elif isinstance(obj, torch.UntypedStorage) and obj.device.type == "cpu":
        size = obj.nbytes()
        memory = _native.memory_at(obj.data_ptr(), size, obj) if size else bytearray()
        return storage_over, (PickleBuffer(memory),)
    return NotImplemented


def _has_names(tensor: Any) -> bool:
    return any(getattr(tensor, "names", ()))


def _is_dense(tensor: Any) -> bool:
    """Whether its bytes, its strides and its dtype say all about its values."""
    return (
        tensor.device.type == "cpu"
        and tensor.layout is torch.strided
        and not (tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg())
    )


def _reduce_tensor(tensor: Any, message: Message) -> Any:
    """Sends what the tensor spans, not its storage, which may be a whole data set."""
    shape, item_size = tuple(tensor.shape), tensor.element_size()
    requires_grad = tensor.requires_grad
    size = extent(shape, tensor.stride(), 1)[1] * item_size
    if size > tensor.numel() * item_size and not message.in_pool(tensor.data_ptr(), size):
        tensor = empty(message.scratch, shape, tensor.dtype).copy_(tensor.detach())
        size = tensor.numel() * item_size
    memory = PickleBuffer(_native.memory_at(tensor.data_ptr(), size, tensor))
    return _restore_tensor, (memory, tensor.dtype, shape, tensor.stride(), requires_grad)


def _restore_tensor(buffer: Any, dtype: Any, shape: Any, strides: Any, requires_grad: bool) -> Any:
    # Detached, or autograd would take it for a view.
    tensor = torch.frombuffer(buffer, dtype=dtype).as_strided(shape, strides).detach()
    return tensor.requires_grad_() if requires_grad else tensor


def _restore_typed_storage(untyped: Any, dtype: Any) -> Any:
    quiet = {"_internal": True} if hasattr(torch.Tensor, "untyped_storage") else {}
    return torch.TypedStorage(wrap_storage=untyped, dtype=dtype, **quiet)
