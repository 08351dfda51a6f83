"""What the processes of a tree have in common: the options, the log lines and the counts."""

from __future__ import annotations

import os

# A smaller message fits in a socket's buffer, so its sender does not wait for the reader.
LARGE = 256 << 10

threshold = LARGE
everywhere = False  # otherwise only the pipes of `get_context` use the pool
told: set[str] = set()


class SharedFile:
    """Zeroed memory that children inherit, and that takes pages only where it is used."""

    def __init__(self, descriptor: int) -> None:
        import mmap

        os.set_inheritable(descriptor, False)
        self.descriptor, self._status = descriptor, os.fstat(descriptor)
        self.memory = mmap.mmap(descriptor, self._status.st_size)

    @classmethod
    def create(cls, size: int) -> SharedFile:
        import resource

        from .._native import memory_file

        # Beyond this limit the kernel sends SIGXFSZ.
        if 0 <= resource.getrlimit(resource.RLIMIT_FSIZE)[0] < size:
            raise OSError("the limit on the size of files is too low")
        descriptor = memory_file("pinyard-install")
        try:
            os.ftruncate(descriptor, size)
            return cls(descriptor)
        except OSError:
            os.close(descriptor)
            raise

    def is_open(self) -> bool:
        """A program may close descriptors that it did not open, and reuse their numbers."""
        try:
            return os.path.samestat(os.fstat(self.descriptor), self._status)
        except OSError:
            return False


files: dict[str, SharedFile] = {}  # "table" from the first pipe on; "counts" if they were asked for


def tell_once(part: str, reason: object) -> None:
    """Logs that this part runs the standard way."""
    if part not in told:
        told.add(part)
        import logging

        logging.getLogger("pinyard").warning("pinyard: %s runs the standard way: %s", part, reason)


def is_known(library: str, version: str, oldest: tuple[int, int], newest: tuple[int, int]) -> bool:
    """We replace private parts of libraries, which any release may change."""
    release = [int(part) for part in version.split(".")[:2] if part.isdecimal()]
    if oldest <= tuple(release) <= newest:
        return True
    known = "{}.{} to {}.{}".format(*oldest, *newest)
    tell_once(library, f"its version is {version}, and those known to work are {known}")
    return False


# Each process adds to the row of its pid, so none needs a lock, and a kill loses nothing.
POOL, PIPE = 0, 1
_ROWS = 1 << 16


def start_counting() -> None:
    files["counts"] = SharedFile.create(_ROWS * 16)


def count(way: int, size: int) -> None:
    if "counts" in files:
        memoryview(files["counts"].memory).cast("Q")[os.getpid() % _ROWS * 2 + way] += size


def counted(way: int) -> int:
    return sum(memoryview(files["counts"].memory).cast("Q")[way::2])
