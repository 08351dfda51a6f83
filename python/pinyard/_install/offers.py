"""Blocks that the writer of a pipe offers to whoever reads it.

An offer is an inbox with one block in it. Whoever receives the block has it, so a reader's claim
and the writer's withdrawal exclude each other. The inbox ends with its writer, however that ends.
A table that the process tree shares says where the inbox of each pipe is. Nothing depends on that
table: an offer that cannot be found is withdrawn.
"""

from __future__ import annotations

import binascii
import collections
import contextlib
import marshal
import struct
from typing import Any

from .. import _members, _native
from .._errors import Error, TimedOutError
from .._native import Block, Member
from . import state

Subject = tuple[int, int, int]  # the pipe's number, the message's size, and an offset in it

_ROWS, _ROW_SIZE = 4096, 512
_ROW_HEADER = struct.Struct("II")  # checksum and size
_POOL_ROW, _FAILURE_ROW = _ROWS, _ROWS + 1
_WAIT = 0.5  # seconds for the pool's lock, which a stopped process may hold

_pool: Member | None = None
_joined: collections.deque[Member] = collections.deque(maxlen=4)  # spares joining them anew


def prepare() -> bool:
    """Makes the table, which must precede the children that are to use it."""
    if "offers" not in state.files:
        try:
            state.files["offers"] = state.SharedFile.create((_ROWS + 2) * _ROW_SIZE)
        except OSError as error:
            state.tell_once("multiprocessing", error)
    return "offers" in state.files


def _write(row: int, value: object) -> None:
    data = marshal.dumps(value)
    data = _ROW_HEADER.pack(binascii.crc32(data), len(data)) + data
    if len(data) <= _ROW_SIZE:
        state.files["offers"].memory[row * _ROW_SIZE : row * _ROW_SIZE + len(data)] = data


def _read(row: int) -> Any:
    """None for a row that is empty, or that two pipes are writing at once."""
    data = state.files["offers"].memory[row * _ROW_SIZE : (row + 1) * _ROW_SIZE]
    checksum, size = _ROW_HEADER.unpack_from(data)
    data = data[_ROW_HEADER.size : _ROW_HEADER.size + size]
    return marshal.loads(data) if size and binascii.crc32(data) == checksum else None


def _tree_pool() -> Member | None:
    """The first large message makes it. Processes that race to do so end up with the last one."""
    global _pool
    published = _read(_POOL_ROW)
    if published is not None:
        with contextlib.suppress(Error):
            if _pool is None or _pool.id != published[0]:
                _pool = _members._rejoin(*published, True)
            return _pool
    for member in _members.common():
        with contextlib.suppress(Error):
            _write(_POOL_ROW, (member.id, member.descriptor()))
            _pool = member
            return member
    return None


def pool() -> Member | None:
    """None if none can be had, which the first process to find out logs for all."""
    if "offers" not in state.files or _read(_FAILURE_ROW):
        return None
    try:
        found, reason = _tree_pool(), "no pool can be had"
    except Error as error:  # a bad setting
        found, reason = None, str(error)
    if found is None and not _read(_FAILURE_ROW):
        _write(_FAILURE_ROW, True)
        state.tell_once("multiprocessing", reason)
    return found


def allocate(size: int) -> Block | None:
    """None if there is no pool, or no room in it."""
    with contextlib.suppress(Error):
        if (found := pool()) is not None:
            return found.allocate_if_spare(size)
    return None


class Offer:
    """The writer's side. The reader will find `prefix` bytes of the block in the pipe as well."""

    def __init__(self, subject: Subject, block: Block, prefix: int) -> None:
        member = block._member
        if member is None:
            raise Error("a forked child has only a private copy of this block")
        self._row = subject[0] % _ROWS
        self._inbox = _native.inbox(member, True, 0)
        self._sender = _native.Sender(member, self._inbox.name(), 1, False)
        self._sender.send_parts([block], 0, _WAIT)
        _write(self._row, (subject, member.id, member.descriptor(), self._inbox.name(), prefix))

    def wait(self, seconds: float) -> None:
        """For a claim."""
        with contextlib.suppress(TimedOutError):
            self._sender.flush(seconds)

    def withdraw(self) -> bool:
        """False if the reader has claimed the block."""
        _write(self._row, None)
        try:
            self._inbox.receive(0)
        except TimedOutError:
            return False
        finally:
            self._inbox.close()
            self._sender.close()
        return True


def claim(subject: Subject) -> tuple[Block, int] | None:
    """The block that is on offer, and the size of its prefix."""
    row = _read(subject[0] % _ROWS) if "offers" in state.files else None
    if row is None or row[0] != subject:
        return None
    _, pool_id, descriptor, name, prefix = row
    try:
        member = _members._rejoin(pool_id, descriptor, True)
        if member not in _joined:
            _joined.append(member)
        return _native.Receiver(member, name, True, 0).receive(0), prefix
    except Error:
        return None
