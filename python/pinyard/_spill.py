"""Where a queue keeps the items for which its pool has no room."""

from __future__ import annotations

import marshal
import os
import resource
from multiprocessing import reduction
from typing import Any

from . import _native
from ._native import Block, Member

_SMALL = 256  # a message of this size takes hardly more of the pool than its stub would
_MARK = b"S"  # the first byte of a stub; that of a pickle is 0x80


class Spill:
    """A file in memory, which takes no address space, and ends with the queue.

    A spilled item is a stub in the channel, and so keeps its turn. All processes share one file
    position, which hands out ranges that are never used again.
    """

    def __init__(self, inherited: Any = None) -> None:
        file = _native.memory_file("pinyard-spill") if inherited is None else inherited.detach()
        os.set_inheritable(file, False)
        self._file = file

    def __del__(self, close: Any = os.close) -> None:
        if hasattr(self, "_file"):
            close(self._file)

    def __reduce__(self) -> tuple[Any, ...]:
        return Spill, (reduction.DupFd(self._file),)

    def place(self, parts: list[Any], member: Member) -> list[Any]:
        """The parts to send: copies in the pool if it has room to spare, or else a stub."""
        sizes = [_native.size_of(part) if isinstance(part, list) else None for part in parts]
        if sum(filter(None, sizes)) <= _SMALL:
            return parts
        blocks = []
        for part, size in zip(parts, sizes, strict=True):
            blocks.append(part if size is None else member.allocate_if_spare(size))
            if blocks[-1] is None:
                blocks.clear()
                return self._write(parts, sizes)
        for part, block in zip(parts, blocks, strict=True):
            if block is not part:
                _native.copy(block, part)
        return blocks

    def fetch(self, parts: list[Any]) -> list[Any]:
        """The parts of a received message, read from the file if it is a stub."""
        if (stub := _stub_in(parts)) is None:
            return parts
        position, sizes = stub
        shared, fetched = iter(parts[1:]), []
        try:
            for size in sizes:
                fetched.append(next(shared) if size is None else self._read(position, size))
                position += size or 0
        finally:
            self._free(*stub)
        return fetched

    def discard(self, parts: list[Any]) -> None:
        """For what `place` returned, if it was not sent."""
        if (stub := _stub_in(parts)) is not None:
            self._free(*stub)

    def _write(self, parts: list[Any], sizes: list[int | None]) -> list[Any]:
        total = _in_whole_pages(sizes)
        position = start = os.lseek(self._file, total, os.SEEK_CUR) - total
        try:
            for piece in [piece for part in parts if isinstance(part, list) for piece in part]:
                left = memoryview(_native.RawBytes(piece))
                while left:
                    written = os.pwrite(self._file, left, position)
                    left, position = left[written:], position + written
        except BaseException:
            self._free(start, sizes)
            raise
        shared = [part for part in parts if isinstance(part, Block)]
        return [_MARK + marshal.dumps((start, sizes)), *shared]

    def _read(self, position: int, size: int) -> bytearray:
        data, done = bytearray(size), 0
        while done < size:
            count = os.preadv(self._file, [memoryview(data)[done:]], position + done)
            if count == 0:
                raise EOFError("the file of the queue's spilled items has been cut short")
            done += count
        return data

    def _free(self, start: int, sizes: list[int | None]) -> None:
        _native.punch_hole(self._file, start, _in_whole_pages(sizes))


def _in_whole_pages(sizes: list[int | None]) -> int:
    total = sum(filter(None, sizes))
    return total + -total % resource.getpagesize()


def _stub_in(parts: list[Any]) -> tuple[int, list[int | None]] | None:
    if isinstance(parts[0], list) or (first := memoryview(parts[0]))[:1] != _MARK:
        return None
    return marshal.loads(first[1:])  # type: ignore[no-any-return]
