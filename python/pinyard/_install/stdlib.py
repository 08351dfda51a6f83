"""What is replaced in `multiprocessing`. A connection that `pipes.enable` has not marked, such as
one from a `Listener`, runs the standard code."""

from __future__ import annotations

import functools
import io
import threading
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

from .._native import Block
from . import pickles, pipes, state


def replaces(owner: Any) -> Callable[[Any], Any]:
    """Puts the function in the place of the one of its name, and returns that one."""

    def replace(function: Any) -> Any:
        stock = getattr(owner, function.__name__)
        setattr(owner, function.__name__, functools.wraps(stock)(function))
        return stock

    return replace


def keeping_marks(reduce: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The mark is plain data, so a process without pinyard can unpickle the connection."""

    def reduce_connection(connection: Any) -> Any:
        reduction, mark = reduce(connection), connection._pinyard
        return (*reduction, {"_pinyard": mark}) if mark and len(reduction) == 2 else reduction

    return reduce_connection


def patch_connection(module: Any) -> None:
    kind = module.Connection
    kind._pinyard = None
    ForkingPickler.register(kind, keeping_marks(ForkingPickler._extra_reducers[kind]))  # type: ignore[attr-defined]

    @replaces(module)
    def Pipe(duplex: bool = True) -> Any:  # noqa: N802
        ends = Pipe(duplex)
        if state.everywhere:
            pipes.enable(*ends)
        return ends

    @replaces(kind)
    def _send_bytes(self: Any, buf: Any) -> None:
        if len(buf) >= state.threshold and self._pinyard and _is_flat(buf):
            pipes.send(self, buf)
        else:
            _send_bytes(self, buf)
            if "counts" in state.files:
                state.count(state.PIPE, len(buf))

    @replaces(kind)
    def _recv_bytes(self: Any, maxsize: int | None = None) -> Any:
        if not self._pinyard:
            return _recv_bytes(self, maxsize)
        message = pipes.receive(self, maxsize)
        if message is None:
            return None
        file = io.BytesIO(bytes(message))
        file.seek(0, io.SEEK_END)
        return file

    @replaces(kind)
    def send(self: Any, obj: Any) -> None:
        usable = self._pinyard and self._writable and self._handle is not None
        if usable and pickles.is_stock(module._ForkingPickler):
            pipes.send_pickle(self, pickles.dumps(obj))
        else:
            send(self, obj)

    @replaces(kind)
    def recv(self: Any) -> Any:
        if self._pinyard and pickles.is_stock(module._ForkingPickler):
            return pickles.loads(pipes.receive(self))
        return recv(self)


def _is_flat(buffer: Any) -> bool:
    view = memoryview(buffer)
    return view.ndim == 1 and view.contiguous


_thread = threading.local()  # `is_marked` in a queue's feeder


def _loads(data: Any) -> Any:
    if type(data) is not Block:
        return ForkingPickler.loads(data)
    if pickles.is_stock(ForkingPickler):
        return pickles.loads(data)
    return ForkingPickler.loads(bytes(data))  # type: ignore[call-overload]


class _QueuePickler(ForkingPickler):
    """Takes the place of `ForkingPickler` for the queues' module."""

    loads = staticmethod(_loads)  # type: ignore[assignment]

    @classmethod
    def dumps(cls, obj: Any, protocol: int | None = None) -> Any:
        if getattr(_thread, "is_marked", False) and pickles.is_stock(ForkingPickler):
            return pickles.dumps(obj, True)
        return ForkingPickler.dumps(obj, protocol)


def patch_queues(module: Any) -> None:
    if module._ForkingPickler is not ForkingPickler:
        return
    module._ForkingPickler = _QueuePickler
    connection = module.connection.Connection

    def is_marked(end: Any) -> bool:
        """A subclass may have wrapped the connection, or a program replaced the pickler."""
        return type(end) is connection and end._pinyard and module._ForkingPickler is _QueuePickler  # type: ignore[no-any-return]

    @replaces(module.Queue)
    def _reset(self: Any, after_fork: bool = False) -> None:
        _reset(self, after_fork)
        if is_marked(self._reader):
            self._recv_bytes = functools.partial(pipes.receive, self._reader)

    @replaces(module.Queue)
    def _feed(buffer: Any, notempty: Any, send_bytes: Any, *others: Any) -> None:
        writer = getattr(send_bytes, "__self__", None)
        _thread.is_marked = is_marked(writer)
        if _thread.is_marked:
            send_bytes = functools.partial(pipes.send_pickle, writer)
        _feed(buffer, notempty, send_bytes, *others)
        pickles.await_receivers()  # for those that it sent once the exit had begun

    module.Queue._feed = staticmethod(module.Queue._feed)

    @replaces(module.SimpleQueue)
    def get(self: Any) -> Any:
        if not is_marked(self._reader):
            return get(self)
        with self._rlock:
            data = pipes.receive(self._reader)
        return _loads(data)

    @replaces(module.SimpleQueue)
    def put(self: Any, obj: Any) -> None:
        if not (is_marked(self._writer) and pickles.is_stock(ForkingPickler)):
            put(self, obj)
            return
        obj = pickles.dumps(obj)
        with self._wlock:
            pipes.send_pickle(self._writer, obj)
