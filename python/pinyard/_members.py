"""This process's memberships: how they are pickled, and those of the process tree's common pool."""

from __future__ import annotations

import contextlib
import copyreg
import os
import resource
from collections.abc import Iterator
from typing import Any

from . import _native
from ._errors import Error, InvalidError, UnsupportedError
from ._handle import keep_for_spawned_child
from ._native import Block, Member

# The elastic pools of queues and loaders. There is one, unless it has run out of channels or
# members. A child inherits them, or learns of one with the first object in it that it unpickles.
_common: list[Member] = []


def machine_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * resource.getpagesize()


def create_automatic(most: int, elastic: bool = True) -> Member:
    """A pool of up to `most` bytes."""
    size = _automatic_size(most)
    try:
        return _native.create(size, elastic=elastic)
    except UnsupportedError:  # one that is reserved whole cannot be elastic
        return _native.create(size)


def _automatic_size(most: int) -> int:
    """A size that costs only address space, within what this process may have of that."""
    page = resource.getpagesize()
    size = min(most, machine_memory())
    if (allowed := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        with contextlib.suppress(OSError), open("/proc/self/statm", "rb") as pages:
            allowed -= int(pages.read().split()[0]) * page
        size = min(size, max(allowed // 16, page))
    if (allowed := resource.getrlimit(resource.RLIMIT_FSIZE)[0]) != resource.RLIM_INFINITY:
        size = min(size, max(allowed // 2, page))
    # Where the kernel never overcommits, a pool is reserved whole.
    with contextlib.suppress(OSError), open("/proc/sys/vm/overcommit_memory", "rb") as mode:
        if mode.read(1) == b"2":
            size //= 64
    return size


def common() -> Iterator[Member]:
    """The common pools to try, newest first, and then a new one, if that can be had."""
    yield from reversed(_common)
    try:
        member = create_automatic(1 << 40)
    except InvalidError:  # a bad setting
        raise
    except Error:
        return
    _common.append(member)
    yield member


def _reduce_member(member: Member) -> tuple[Any, ...]:
    keep_for_spawned_child(lambda: member)
    return _rejoin, (member.id, member.descriptor(), member in _common)


def _rejoin(pool_id: bytes, descriptor: bytes, is_common: bool) -> Member:
    member = _native.joined(pool_id) or _native.attach(descriptor)
    if is_common and not _common:
        _common.append(member)
    return member


def _reduce_block(block: Any) -> tuple[Any, ...]:
    """A pickle holds a copy of a block's bytes, so it can be loaded at any time, and often."""
    return _restore_block, (bytes(block),)


def _restore_block(data: bytes) -> Block:
    for member in common():
        with contextlib.suppress(Error):
            block = member.allocate(len(data), 0)
            break
    else:
        block = _native.create(len(data) + 1).allocate(len(data), 0)
    _native.copy(block, data)
    return block


copyreg.pickle(Member, _reduce_member)  # type: ignore[arg-type]
copyreg.pickle(Block, _reduce_block)  # type: ignore[arg-type]
