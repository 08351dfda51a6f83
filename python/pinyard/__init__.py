"""Arrays between processes, through shared memory.

`python -m pinyard program.py`, or `pinyard.install()`, speeds up a program's own pools, executors
and loaders. `pinyard.torch.DataLoader` and `pinyard.Queue` replace PyTorch's loader and
`multiprocessing.Queue`. All rest on a `Pool`: shared memory that survives killed processes. An
`Endpoint` lends any other buffer to a `Peer`.
"""

from __future__ import annotations

import importlib

from . import _threads
from ._errors import (
    BusyError,
    CorruptError,
    DeniedError,
    Error,
    ExhaustedError,
    ForkedError,
    GoneError,
    InvalidError,
    NotFoundError,
    StaleError,
    SystemCallError,
    TimedOutError,
    UnsupportedError,
)

TYPE_CHECKING = False  # importing typing would add a third to the start of `python -m pinyard`
if TYPE_CHECKING:
    from typing import Any

    from ._channel import Receiver, Sender
    from ._install.context import get_context
    from ._install.setup import install
    from ._native import Block, View
    from ._pool import Pool, PoolStats
    from ._queue import Queue
    from ._share import Endpoint, Export, Peer

    __version__: str

_LOADED_AT_FIRST_USE = {
    "Block": "._native",
    "Endpoint": "._share",
    "Export": "._share",
    "Peer": "._share",
    "Pool": "._pool",
    "PoolStats": "._pool",
    "Queue": "._queue",
    "Receiver": "._channel",
    "Sender": "._channel",
    "View": "._native",
    "get_context": "._install.context",
    "install": "._install.setup",
}

__all__ = [
    "Block",
    "BusyError",
    "CorruptError",
    "DeniedError",
    "Endpoint",
    "Error",
    "ExhaustedError",
    "Export",
    "ForkedError",
    "GoneError",
    "InvalidError",
    "NotFoundError",
    "Peer",
    "Pool",
    "PoolStats",
    "Queue",
    "Receiver",
    "Sender",
    "StaleError",
    "SystemCallError",
    "TimedOutError",
    "UnsupportedError",
    "View",
    "configure",
    "get_context",
    "install",
]


def configure(settings: str) -> None:
    """Change the library's settings for what is made afterwards, as in "log.level=info"."""
    importlib.import_module("._native", __name__).configure(settings)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("._native", __name__).version()
    if name not in _LOADED_AT_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(_LOADED_AT_FIRST_USE[name], __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


_threads.prepare_for_forks()
