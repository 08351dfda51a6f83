"""The bytes of the caller's arrays and tensors, without importing NumPy or PyTorch for others."""

import sys
from typing import Any

from ._errors import InvalidError


def as_buffer(data: Any) -> Any:
    """The object itself; for a tensor, which lacks the buffer protocol, an array of its layout."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(data, torch.Tensor):
        return data
    if not is_dense(data) or data.is_conj() or data.is_neg():
        raise InvalidError("only a dense tensor on the CPU can be used as bytes")
    # NumPy lacks some of PyTorch's types. Its view keeps the storage from being resized.
    plain = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}
    checked = data.detach().as_strided(data.shape, data.stride())  # raises if the storage was freed
    return checked.view(plain[data.element_size()]).numpy()


def is_dense(tensor: Any) -> bool:
    """Whether it is on the CPU, and its dtype and strides say how its values lie in its storage."""
    strided = tensor.layout is sys.modules["torch"].strided
    return strided and tensor.is_cpu and not (tensor.is_quantized or tensor.is_nested)
