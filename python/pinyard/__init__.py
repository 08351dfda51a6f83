"""Arrays between processes, with no copy.

`pinyard.torch.DataLoader` and `pinyard.Queue` replace PyTorch's loader and
`multiprocessing.Queue`. Both rest on a `Pool`: shared memory that survives killed processes. An
`Endpoint` lends any other buffer to a `Peer`.
"""

from . import _native, _threads
from ._channel import Receiver, Sender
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
from ._native import Block, View
from ._pool import Pool, PoolStats
from ._queue import Queue
from ._share import Endpoint, Export, Peer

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
]
__version__: str = _native.version()


def configure(settings: str) -> None:
    """Change the library's settings for what is made afterwards, as in "log.level=info"."""
    _native.configure(settings)


_threads.prepare_for_forks()
