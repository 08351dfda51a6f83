"""Workers of each kind overwrite an inherited buffer, and must leave the parent's alone."""

import ctypes
import hashlib
import multiprocessing
import subprocess
import sys

data = bytearray(b"pinyard!" * (1 << 19))


def digest_and_overwrite(number: int) -> tuple[str, bytes]:
    digest = hashlib.sha256(data).hexdigest()
    data[:] = bytes([number]) * len(data)
    return digest, bytes(data[: 1 << 20])


if __name__ == "__main__":
    expected = hashlib.sha256(data).hexdigest()
    for method in ("fork", "forkserver", "spawn"):
        with multiprocessing.get_context(method).Pool(2, maxtasksperchild=1) as pool:
            results = pool.map(digest_and_overwrite, range(2), chunksize=1)
        assert results == [(expected, bytes([n]) * (1 << 20)) for n in range(2)], method
    assert subprocess.run(["cat"], input=data, capture_output=True, check=True).stdout == data
    assert ctypes.CDLL(sys.argv[1]).try_operators() == 1
    assert hashlib.sha256(data).hexdigest() == expected
    print("same")
