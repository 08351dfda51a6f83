"""Blocks that the writer of a pipe offers to whoever reads it.

An offer is an inbox with one block in it. Whoever receives the block has it, so a reader's claim
and the writer's withdrawal exclude each other. The inbox ends with its writer, however that ends.
The tree's table says where the inbox of each pipe is. Nothing depends on that table: an offer that
cannot be found is withdrawn.
"""

from __future__ import annotations

import contextlib
from typing import Any

from .. import _native
from .._errors import Error, TimedOutError
from .._native import Block
from . import pools

Subject = tuple[int, int, int]  # the pipe's number, the message's size, and an offset in it

_WAIT = 0.5  # seconds for the pool's lock, which a stopped process may hold


class Offer:
    """The writer's side. The reader will find `prefix` bytes of the block in the pipe as well."""

    def __init__(self, subject: Subject, block: Block, prefix: int) -> None:
        member = block._member
        if member is None:
            raise Error("a forked child has only a private copy of this block")
        self._subject = subject
        self._inbox = _native.inbox(member, True, 0)
        name = self._inbox.name()
        self._sender = _native.Sender(member, name, 1, False)
        self._sender.send_parts([block], 0, _WAIT)
        pools.write(subject[0] % pools.ROWS, (subject, pools.address_of(member), name, prefix))

    def wait(self, seconds: float) -> None:
        """For a claim."""
        with contextlib.suppress(TimedOutError):
            self._sender.flush(seconds)

    def withdraw(self) -> bool:
        """False if the reader has claimed the block."""
        clear(self._subject)
        try:
            if not self._inbox.backlog():  # spares the usual case an exception
                return False
            self._inbox.receive(0)  # takes no lock, so it times out only if the inbox is empty
        except TimedOutError:
            return False
        finally:
            self._inbox.close()
            self._sender.close()
        return True


def clear(subject: Subject) -> None:
    """Hides the pipe's offer, which a killed writer may have left."""
    pools.write(subject[0] % pools.ROWS, None)


def claim(subject: Subject) -> tuple[Any, int] | None:
    """The block that is on offer, and the size of its prefix."""
    row = pools.read(subject[0] % pools.ROWS)
    if row is None or row[0] != subject:
        return None
    _, address, name, prefix = row
    with contextlib.suppress(Error):
        if (member := pools.join(address)) is not None:
            return _native.Receiver(member, name, True, 0).receive(0), prefix
    return None
