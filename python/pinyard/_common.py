"""Addressees in the one elastic pool that serves a process tree."""

from ._channel import Receiver
from ._errors import Error
from ._members import common


def inbox(at_fork: bool = True) -> Receiver | None:
    """A new shared inbox, or None if no pool can be had.

    With `at_fork` it is like the reading end of a pipe: each child has a copy from its start, and
    what waits in it is freed once all copies have been closed or their processes have ended.
    """
    for member in common():
        try:
            receiver = Receiver._inbox(member)
        except Error:  # it has no channel left, or a forked child cannot join it
            continue
        if at_fork:
            receiver._open_at_fork()
        return receiver
    return None
