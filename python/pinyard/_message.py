"""A pickle, and the buffers that travel beside it."""

from __future__ import annotations

import functools
import operator
import os
import pickle
from collections.abc import Callable, Sequence
from typing import Any

from . import _native

LARGE = 32 << 10  # a smaller buffer is cheaper inside the pickle
MOST_PARTS = 65_536

# Stands for the next of the objects that `pickle.loads` is given as `buffers`, which need not be
# buffers. Other protocol 5 buffers stay in the pickle, so that the receiver gets its own copy.
NEXT = pickle.PickleBuffer(bytearray(1))
stays_in_pickle = functools.partial(operator.is_not, NEXT)


class Pieces(list[Any]):
    """A file for a pickler, which writes each large `bytes` or buffer as the object itself."""

    __slots__ = ()
    write = list.append


class Call:
    """Is unpickled as the result of the call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.reduction = function, arguments

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return self.reduction


class Message:
    """Its parts are lists of buffers, to be copied end to end, and Blocks, to be shared.

    The first is the pickle. They point into the sender's objects.
    """

    __slots__ = ("parts", "reductions")

    def __init__(self) -> None:
        self.parts: list[Any] = [Pieces()]
        self.reductions: list[Any] = []  # by the reducers of multiprocessing

    def add(self, part: Any) -> pickle.PickleBuffer:
        """Returns what stands for the part. The pickler must come to it before any later one."""
        self.parts.append(part)
        return NEXT

    def add_copy(self, pieces: list[Any], least: int = LARGE) -> Any:
        """As `add`, but a small part is returned as bytes. So are those of a crowded message."""
        if _native.size_of(pieces) >= least and len(self.parts) < MOST_PARTS // 2:
            return self.add(pieces)
        return join(pieces)

    def cancel(self) -> None:
        """Takes back what was set aside for a receiver that will not come."""
        for reduction in self.reductions:
            for argument in reduction[1] if isinstance(reduction, tuple) else ():
                if type(argument).__name__ == "DupFd":
                    os.close(argument.detach())
                elif type(argument).__name__ == "Lease":
                    argument.detach()


def join(pieces: list[Any]) -> bytes:
    return b"".join(
        [piece if type(piece) is bytes else _native.RawBytes(piece) for piece in pieces]
    )


def loads(parts: Sequence[Any]) -> Any:
    """The object of a message, from any buffers that hold its parts."""
    return pickle.loads(parts[0], buffers=parts[1:])
