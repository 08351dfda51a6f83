"""A context of `multiprocessing` whose pipes, and no others, use the pool."""

from __future__ import annotations

import functools
import multiprocessing
import multiprocessing.queues
from multiprocessing.context import BaseContext
from typing import Any

from . import pipes, setup, stdlib


def get_context(method: str | None = None) -> BaseContext:
    """As `multiprocessing.get_context`, for one pool or executor in place of `install`.

    Its queues, pipes and pools move large messages through shared memory.
    """
    stock: BaseContext = multiprocessing.get_context(method)
    return _context(stock.get_start_method()) if setup.prepare() else stock


class _Marking:
    def Pipe(self, duplex: bool = True) -> Any:  # noqa: N802
        ends = multiprocessing.Pipe(duplex)
        pipes.enable(*ends)
        return ends

    def get_context(self, method: str | None = None) -> Any:
        return self if method is None else get_context(method)

    def __reduce__(self) -> tuple[Any, ...]:
        return get_context, (self.get_start_method(),)  # type: ignore[attr-defined]


@functools.cache
def _context(method: str) -> BaseContext:
    _mark_queues()
    stock = type(multiprocessing.get_context(method))
    return type(stock.__name__, (_Marking, stock), {})()  # type: ignore[no-any-return]


@functools.cache
def _mark_queues() -> None:
    """An executor makes its own queue, and gives it the context only for its locks."""

    def mark(kind: Any) -> None:
        @stdlib.replaces(kind)
        def __init__(self: Any, *arguments: Any, **options: Any) -> None:  # noqa: N807
            __init__(self, *arguments, **options)
            if isinstance(options["ctx"], _Marking):
                pipes.enable(self._reader, self._writer)
                if kind is multiprocessing.queues.Queue:
                    self._reset()

    mark(multiprocessing.queues.Queue)
    mark(multiprocessing.queues.SimpleQueue)
