"""What the package's closable objects have in common."""

import functools
import operator
import sys
import weakref
from collections.abc import Callable
from typing import Any, Generic, SupportsIndex, TypeVar

from ._errors import InvalidError

Native = TypeVar("Native")
Self = TypeVar("Self", bound="Handle")  # type: ignore[type-arg]


class Handle(Generic[Native]):
    """Closing drops a reference, so calls on other threads, and arrays, keep what they use."""

    _native: Native | None = None

    def _open(self) -> Native:
        native = self._native
        if native is None:
            raise InvalidError(f"this {type(self).__name__} is closed")
        return native

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._native is None

    def close(self) -> None:
        """End this object's use in this process. Arrays stay valid. It may be called again."""
        self._native = None

    def __enter__(self: Self) -> Self:
        self._open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def keep_for_spawned_child(make: Callable[[], object]) -> None:
    """While a Process is being pickled: keep what `make` returns until that has ended.

    The child joins pools and opens inboxes later, and they must not end before.
    """
    context = sys.modules.get("multiprocessing.context")
    popen = None if context is None else context.get_spawning_popen()
    if popen is None:
        return
    if "pinyard_kept" not in vars(popen):
        popen.pinyard_kept = []
        popen.poll = functools.partial(_poll_and_release, weakref.ref(popen))
    popen.pinyard_kept.append(make())


def _poll_and_release(weak_popen: Callable[[], Any], *arguments: Any, **options: Any) -> Any:
    popen = weak_popen()
    exit_code = type(popen).poll(popen, *arguments, **options)
    if exit_code is not None:
        popen.pinyard_kept.clear()
    return exit_code


def checked_count(what: str, value: SupportsIndex) -> int:
    """A size or a count that the library can be given."""
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be a whole number, not {value!r}") from None
    if not 0 <= count <= sys.maxsize:
        raise InvalidError(f"{what} must be from 0 to {sys.maxsize}, not {count}")
    return count
