"""The pool that the pipes of a process tree share, and the table that tells where things are.

The first large message makes the pool. It is small, since its address space counts against any
limit that the program sets later. Whoever finds it full makes a larger one, and the others follow.
"""

from __future__ import annotations

import binascii
import contextlib
import marshal
import os
import struct
from typing import Any

from .. import _members, _native
from .._errors import Error, ExhaustedError
from .._native import Block, Member
from . import state

Address = tuple[bytes, bytes, int]  # a pool's id, descriptor and capacity

ROWS = 4096  # for offers; one more has the newest pool's address
_ROW_SIZE = 512
_ROW_HEADER = struct.Struct("II")  # checksum and size
_LEAST_SIZE, _FIRST_SIZE = 8 << 20, 256 << 20

_pool: Member | None = None
_last_joined: Member | None = None  # kept, so that the next message need not join it anew
_unreachable: set[bytes] = set()
_has_given_up = False


def prepare() -> bool:
    """Makes the table, which must precede the children that are to use it."""
    if "table" not in state.files:
        try:
            state.files.setdefault("table", state.SharedFile.create((ROWS + 1) * _ROW_SIZE))
        except OSError as error:
            state.tell_once("multiprocessing", error)
    return "table" in state.files


def write(row: int, value: Any) -> None:
    data = marshal.dumps(value)
    data = _ROW_HEADER.pack(binascii.crc32(data), len(data)) + data
    if len(data) <= _ROW_SIZE and "table" in state.files:
        state.files["table"].memory[row * _ROW_SIZE : row * _ROW_SIZE + len(data)] = data


def read(row: int) -> Any:
    """None for a row that is empty, or that two processes are writing at once."""
    if "table" not in state.files:
        return None
    data = state.files["table"].memory[row * _ROW_SIZE : (row + 1) * _ROW_SIZE]
    checksum, size = _ROW_HEADER.unpack_from(data)
    data = data[_ROW_HEADER.size : _ROW_HEADER.size + size]
    return marshal.loads(data) if size and binascii.crc32(data) == checksum else None


def address_of(member: Member) -> Address:
    return member.id, member.descriptor(), member.capacity()


def join(address: Address) -> Member | None:
    """None if the pool has ended, or would take much of the address space that we are allowed."""
    global _last_joined
    pool_id, descriptor, capacity = address
    member = _native.joined(pool_id)
    if member is None and pool_id not in _unreachable:
        if capacity <= 2 * _largest():
            with contextlib.suppress(Error):
                member = _native.attach(descriptor)
        if member is None:
            _unreachable.add(pool_id)
    _last_joined = member or _last_joined
    return member


def _largest() -> int:
    return _members._automatic_size(1 << 40)


def newest() -> Member | None:
    """None if no pool can be had."""
    global _pool
    if _has_given_up or "table" not in state.files:
        return None
    published = read(ROWS)
    if published is not None and (_pool is None or _pool.id != published[0]):
        _pool = join(published) or _pool
    if _pool is None:
        try:
            _create(_FIRST_SIZE)
        except Error as error:
            _give_up(error)
    return _pool


def _create(size: int) -> Member:
    global _pool
    size = min(size, _largest())
    if size < _LEAST_SIZE:
        raise ExhaustedError("this process's limits leave no room for a pool")
    _pool = member = _native.create(size, elastic=True)
    write(ROWS, address_of(member))
    return member


def _give_up(reason: Error) -> None:
    """The tree shares the offset of the table's file, so only one process finds it at 1."""
    global _has_given_up
    _has_given_up = True
    table = state.files["table"]
    if not table.is_open() or os.lseek(table.descriptor, 1, os.SEEK_CUR) == 1:
        state.tell_once("multiprocessing", reason)


def allocate(size: int) -> Block | None:
    """None if there is no pool, or no room in the largest that can be had."""
    with contextlib.suppress(Error):
        if (member := newest()) is None:
            return None
        block = member.allocate_if_spare(size)
        if block is None and 4 * max(member.capacity(), size) <= 3 * _largest():
            block = _create(4 * max(member.capacity(), size)).allocate_if_spare(size)
        return block
    return None
