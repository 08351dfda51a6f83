"""A large message on a pipe, whose writer cannot know who reads it.

The descriptor may have gone to any program. So the writer offers a block, and begins to write the
message as `multiprocessing` does, until the pipe is full. Room in the pipe then shows that a reader
has got past the header:

    writer   offer, header, prefix, wait for room, withdraw -> if that succeeds, write the rest
    ours            read header, claim, read and drop the prefix
    any other       read header, read the prefix, read the rest

The standard writer waits for the reader as well, so a program's memory stays bounded as before,
and a closed end, a kill or a signal does what it always did.
"""

from __future__ import annotations

import io
import itertools
import os
import select
import struct
from typing import Any

from .. import _native
from .._errors import Error
from . import offers, pickles, pools, state

# Bytes that are not in a block yet go in pieces of this size, which bounds the memory on top.
_PIECE = 4 << 20
_SMALL = 16384  # up to this size, a message and its header are one write
_SHORT, _LONG = struct.Struct("!i"), struct.Struct("!iQ")


def _renumber() -> None:
    global _numbers
    _numbers = itertools.count(int.from_bytes(os.urandom(8), "little"))


_numbers: itertools.count[int]
_renumber()
os.register_at_fork(after_in_child=_renumber)


def enable(one: Any, other: Any) -> None:
    """Gives the two ends of a new pipe the numbers under which they read and write offers."""
    if pools.prepare():
        one._pinyard = next(_numbers), next(_numbers)
        other._pinyard = one._pinyard[::-1]


def send_pickle(connection: Any, data: Any) -> None:
    """In place of `Connection.send_bytes`, for what `pickles.dumps` returned.

    A reader that outruns its writer sleeps, and waking it costs the writer more than the message.
    """
    size, descriptor = len(data), connection._handle
    if size > _SMALL or size >= state.threshold or descriptor is None or not connection._writable:
        connection.send_bytes(data)
        return
    message = _SHORT.pack(size) + data
    written = os.write(descriptor, message)
    if written < len(message):
        connection._send(message[written:])
    if "counts" in state.files:
        state.count(state.PIPE, size)


def send(connection: Any, data: Any) -> None:
    """In place of `Connection._send_bytes`."""
    view = memoryview(data).cast("B")
    size, sent = len(view), 0
    header = _SHORT.pack(size) if size < 1 << 31 else _LONG.pack(-1, size)
    # Nobody writes to a pickle's block again, so the reader may be given that very one.
    pickled = pickles.unsent.pop(id(view.obj), None)
    is_block = pickled is not None and len(pickled) == size
    if pickled is not None:
        pickled.release()  # or a queue's feeder would keep the block until its next message
    claimed = True
    while claimed and sent < size:
        piece = view if is_block else view[sent : sent + _PIECE]
        subject = connection._pinyard[1], size, sent
        written, claimed = _offer(connection, subject, header, piece, is_block)
        if written is None:
            offers.clear(subject)
        else:
            header, sent = b"", sent + (len(piece) if claimed else written)
            state.count(state.POOL if claimed else state.PIPE, len(piece) if claimed else written)
    for rest in header, view[sent:]:
        if rest:
            connection._send(rest)
    state.count(state.PIPE, size - sent)


def _offer(
    connection: Any, subject: offers.Subject, header: bytes, piece: Any, is_block: bool
) -> tuple[int | None, bool]:
    """How much of the piece went into the pipe (None: not even the header); and if claimed."""
    descriptor, size = connection._handle, len(piece)
    measures = _native.measure_pipe(descriptor)
    if measures is None or size < max(state.threshold, 2):
        return None, False
    capacity, filling, unread = measures
    waits = size > capacity
    # With so much unread, the reader might be about to claim an earlier message of this size.
    if unread >= size or (not waits and size >= state.LARGE):
        return None, False
    prefix = filling - len(header) if waits else min(size - 1, filling)
    block = piece.obj if is_block else pools.allocate(size)
    if block is None:
        return None, False
    if not is_block:
        _native.copy(block, piece)
    try:
        offer = offers.Offer(subject, block, prefix)
    except Error:
        return None, False
    try:
        connection._send(header + piece[:prefix])
        if waits:
            room = select.poll()
            room.register(descriptor, select.POLLOUT)
            room.poll()
        else:  # under a lowered threshold; a program may rely on this message not to block
            offer.wait(0.005)
    finally:
        withdrawn = offer.withdraw()
    return prefix, not withdrawn


def receive(connection: Any, most: int | None = None) -> Any:
    """In place of `Connection._recv_bytes`, but a message that came as one block stays in it."""
    if connection._handle is None or not connection._readable:
        connection._check_closed()
        connection._check_readable()
    (size,) = _SHORT.unpack(_read(connection, 4))
    if size == -1:
        size = int.from_bytes(_read(connection, 8), "big")
    if most is not None and size > most:
        return None
    if size >= state.threshold and (claimed := offers.claim((connection._pinyard[0], size, 0))):
        _read_more(connection, claimed[1])
        return (
            claimed[0] if len(claimed[0]) == size else _receive_pieces(connection, size, claimed[0])
        )
    return _read(connection, size) if 0 < size <= _SMALL else connection._recv(size).getvalue()


def _receive_pieces(connection: Any, size: int, first: Any) -> bytes:
    whole = io.BytesIO()
    whole.write(first)
    while whole.tell() < size:
        # The writer makes the next offer before it writes this byte.
        byte = _read_more(connection, 1)
        claimed = offers.claim((connection._pinyard[0], size, whole.tell()))
        if claimed is None:
            whole.write(byte)
            while whole.tell() < size:
                whole.write(_read_more(connection, min(size - whole.tell(), state.LARGE)))
        else:
            _read_more(connection, claimed[1] - 1)
            whole.write(claimed[0])
    return whole.getvalue()


def _read(connection: Any, size: int) -> bytes:
    data = os.read(connection._handle, size)
    if len(data) == size:
        return data
    if not data:
        raise EOFError
    return data + _read_more(connection, size - len(data))


def _read_more(connection: Any, size: int) -> bytes:
    try:
        return connection._recv(size).getvalue()  # type: ignore[no-any-return]
    except EOFError:
        raise OSError("got end of file during message") from None
