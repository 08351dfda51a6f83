"""Keeps the library's threads from troubling a program that forks."""

import contextlib
import os
import sys
import warnings

_FORK_WARNING = r"This process \(pid=\d+\) is multi-threaded(?#pinyard)"


def prepare_for_forks() -> None:
    if sys.version_info >= (3, 12):
        os.register_at_fork(before=_filter_fork_warning)


def _other_threads() -> list[bytes]:
    names = []
    with contextlib.suppress(OSError):
        for thread in set(os.listdir("/proc/self/task")) - {_this_thread()}:
            ended = contextlib.suppress(FileNotFoundError, ProcessLookupError)
            with ended, open(f"/proc/self/task/{thread}/comm", "rb") as name:
                names.append(name.read())
    return names


def _this_thread() -> str:
    return os.path.basename(os.readlink("/proc/thread-self"))


def _filter_fork_warning() -> None:
    """Python warns of any thread at a fork. Ours hold no lock that a child needs.

    So the warning is off for this fork if all other threads are ours, and otherwise on.
    """
    for entry in list(warnings.filters):
        if getattr(entry[1], "pattern", None) == _FORK_WARNING:
            warnings.filters.remove(entry)  # type: ignore[attr-defined]
    names = _other_threads()
    if names and all(name.startswith(b"pinyard-") for name in names):
        warnings.filterwarnings("ignore", _FORK_WARNING, DeprecationWarning)
