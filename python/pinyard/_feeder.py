"""Sends later what a queue that is not full could not send at once, since its `put` must not wait.

That is when a stopped process holds the pool's lock, or a small pool has no room even for a stub.
As with the standard queue, the items wait in the producer, which sends them before it exits.
"""

from __future__ import annotations

import collections
import contextlib
import os
import threading
from collections.abc import Callable
from typing import Any

from ._errors import BusyError, GoneError, TimedOutError
from ._message import join

Send = Callable[[list[Any]], None]


class Feeder(threading.Thread):
    """Runs while this process has items for one queue. Later ones must follow them."""

    def __init__(self, key: object, send: Send, may_give_up: Callable[[], bool]) -> None:
        super().__init__(name="QueueFeederThread", daemon=False)
        self.key, self.send, self.may_give_up = key, send, may_give_up
        self.waiting: collections.deque[list[Any]] = collections.deque()

    def run(self) -> None:
        try:
            with contextlib.suppress(GoneError):  # nobody can get them any more
                while self._goes_on():
                    with contextlib.suppress(BusyError, TimedOutError):
                        self.send(self.waiting[0])
                        self.waiting.popleft()
        finally:
            with _lock:
                if running.get(self.key) is self:
                    del running[self.key]

    def _goes_on(self) -> bool:
        with _lock:
            if not self.waiting:
                del running[self.key]
                return False
        return threading.main_thread().is_alive() or not self.may_give_up()


running: dict[object, Feeder] = {}
_lock = threading.Lock()


def add(key: object, parts: list[Any], send: Send, may_give_up: Callable[[], bool]) -> None:
    """`send` must time out now and then. At the process's exit, `may_give_up` is asked."""
    copies = [[join(part)] if isinstance(part, list) else part for part in parts]
    with _lock:
        feeder = running.get(key) or Feeder(key, send, may_give_up)
        feeder.waiting.append(copies)
        if key not in running:
            feeder.start()
            running[key] = feeder


def _forget_parents() -> None:
    global _lock
    _lock = threading.Lock()
    running.clear()


os.register_at_fork(after_in_child=_forget_parents)
