"""The package's exceptions. Each also derives from the built-in one that a program would catch."""

import errno


class Error(Exception):
    """The base of every exception of pinyard's."""


class InvalidError(Error, ValueError):
    """An argument makes no sense, or the object is closed."""


class ExhaustedError(Error, MemoryError):
    """A pool, or one of its limits, has no room."""


class UnsupportedError(Error, OSError):
    """This machine or this kind of memory cannot do it."""


class DeniedError(Error, PermissionError):
    """A permission or an access right is missing."""


class BusyError(Error, BlockingIOError):
    """Somebody else still uses it."""


class StaleError(Error, ValueError):
    """The loan of this handle has ended."""


class GoneError(Error, ConnectionError, EOFError):
    """The other side has closed or died."""


class NotFoundError(Error, FileNotFoundError):
    """No pool has this name or path."""


class CorruptError(Error, ValueError):
    """Stored or received bytes failed their check."""


class ForkedError(Error, RuntimeError):
    """The object belongs to the process from which this one was forked."""


class TimedOutError(Error, TimeoutError):
    """The time to wait has passed."""


class SystemCallError(Error, OSError):
    """The kernel refused something else; `errno` says what."""


_BY_CODE: dict[str, type[Error]] = {
    "invalid": InvalidError,
    "exhausted": ExhaustedError,
    "unsupported": UnsupportedError,
    "denied": DeniedError,
    "busy": BusyError,
    "stale": StaleError,
    "gone": GoneError,
    "corrupt": CorruptError,
    "forked": ForkedError,
    "timed_out": TimedOutError,
    "interrupted": InvalidError,  # by close()
}


def from_library(code: str, message: bytes, native: int) -> Error:
    """The exception for one of the library's Errors."""
    kind = _BY_CODE.get(code, SystemCallError)
    if native == errno.ENOENT and kind is not GoneError:
        kind = NotFoundError
    elif native in (errno.EMFILE, errno.ENFILE, errno.ENOSPC, errno.EDQUOT):
        kind = SystemCallError
    text = message.decode(errors="backslashreplace")
    if code == "interrupted":
        text = "another thread closed this end of the channel"
    return kind(native, text) if native and issubclass(kind, OSError) else kind(text)
