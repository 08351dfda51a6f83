"""What is replaced in `multiprocessing.Pool`, whose threads count on large messages being slow."""

from __future__ import annotations

import threading
from typing import Any

from .stdlib import replaces


def _is_marked(queue: Any) -> bool:
    return bool(getattr(getattr(queue, "_reader", None), "_pinyard", None))


def patch_pool(module: Any) -> None:
    @replaces(module.Pool)
    def _get_sentinels(self: Any) -> Any:
        """The thread that replaces workers would also wake for a result, which is not its concern.

        It would then spin for as long as the result waits, and take a third of a large map's time.
        """
        ends, results = _get_sentinels(self), self._outqueue
        return [end for end in ends if not (_is_marked(results) and end is results._reader)]

    terminate = module.Pool._terminate_pool.__func__

    def _terminate_pool(kind: Any, backlog: Any, tasks: Any, results: Any, *others: Any) -> None:
        if not _is_marked(results):
            terminate(kind, backlog, tasks, results, *others)
            return
        *_, task_handler, result_handler, _ = others
        ending = _Ending(tasks, results, task_handler, result_handler)
        task_handler.join = ending.join_task_handler
        try:
            terminate(kind, backlog, tasks, ending, *others)
        finally:
            del task_handler.join
            ending.unlock()

    module.Pool._terminate_pool = classmethod(_terminate_pool)


class _Ending:
    """`terminate` reads a pipe only until it finds it empty, and hangs if a large message follows.

    That is rare while writers spend their time in the pipe. Ours spend it before the pipe, so the
    two steps that could wait for a writer go on reading.
    """

    def __init__(self, tasks: Any, results: Any, task_handler: Any, result_handler: Any) -> None:
        self._tasks, self._results, self._is_locked = tasks, results, False
        self._task_handler, self._result_handler = task_handler, result_handler
        self._join = task_handler.join

    def put(self, sentinel: None) -> None:
        """In place of the results' own. It keeps their lock, so no worker is killed with it."""
        handler = self._result_handler
        while not self._results._wlock.acquire(timeout=0.01):
            if not handler.is_alive() or handler is threading.current_thread():
                _drop_a_message(self._results)
        self._is_locked = True
        self._results._writer.send(sentinel)

    def join_task_handler(self, timeout: float | None = None) -> None:
        """The workers have been killed by now, and this thread has the tasks' lock for reading."""
        self.unlock()
        while self._task_handler.is_alive():
            _drop_a_message(self._tasks)
            self._join(0.01)
            # A release wakes one waiter, which may have been a dying worker.
            self._is_locked = self._results._wlock.acquire(False)
            self.unlock()

    def unlock(self) -> None:
        if self._is_locked:
            self._is_locked = False
            self._results._wlock.release()


def _drop_a_message(queue: Any) -> None:
    if queue._reader.poll():
        queue._reader.recv_bytes()
