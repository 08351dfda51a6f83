"""Child processes and measurements for the tests."""

import contextlib
import gc
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import textwrap
import threading
import time
import traceback
from pathlib import Path

import pinyard

PATIENCE = 60  # seconds for what should take none, on a loaded machine
MiB = 1 << 20
START_METHODS = ["fork", "spawn", "forkserver"]


@contextlib.contextmanager
def running(target, *args, method="fork"):
    """A process that must have ended well, or been killed by the test, by the end of the block."""
    process = multiprocessing.get_context(method).Process(target=target, args=args)
    process.start()
    try:
        yield process
        process.join(PATIENCE)
        assert process.exitcode in (0, -signal.SIGKILL)
    finally:
        process.kill()
        process.join()
        process.close()


def run(target, *args, method="fork"):
    with running(target, *args, method=method):
        pass


def fork(work):
    """Runs it in a child of a bare os.fork(), and returns the child's pid."""
    pid = os.fork()
    if pid == 0:
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return pid


def succeeded(pid):
    return os.waitpid(pid, 0)[1] == 0


class Signal:
    """Tells another process once, through a pipe."""

    def __init__(self):
        self.reader, self.writer = multiprocessing.Pipe(duplex=False)

    def set(self):
        self.writer.send_bytes(b"")

    def wait(self):
        assert self.reader.poll(PATIENCE)


def run_program(text, *, before=(), timeout=2 * PATIENCE):
    """Runs it in a new interpreter, which must end well and print no warning."""
    command = [*before, sys.executable, "-c", textwrap.dedent(text)]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def descriptors():
    return len(os.listdir("/proc/self/fd"))


def used(pool):
    """The bytes that live processes hold, or that are in transit."""
    gc.collect()
    pool.reclaim()
    return pool.stats().used


def resident():
    """The memory of all pools that this process has open, whichever process touched it."""
    files = {}
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(link).startswith("/memfd:pinyard"):
                files[link.stat().st_ino] = link.stat().st_blocks * 512
    assert files
    return sum(files.values())


def common_pool():
    return pinyard.Queue().pool


def limit_address_space(more):
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + more, mapped + more))


def left_waiting(call, close):
    """How many of four threads that wait in `call` do not get ValueError from `close`."""
    started, refused = threading.Semaphore(0), []

    def wait():
        started.release()
        try:
            call()
        except ValueError as error:
            refused.append("closed" in str(error))

    threads = [threading.Thread(target=wait, daemon=True) for _ in range(4)]
    for thread in threads:
        thread.start()
        started.acquire()
    close()
    for thread in threads:
        thread.join(PATIENCE)
    return 4 - sum(refused)


def overwrite_free_memory(pool, size):
    """Fills every block of this size that the pool still has."""
    blocks = []
    with contextlib.suppress(MemoryError):
        while True:
            blocks.append(pool.empty(size, "uint8"))
            blocks[-1][:] = 0xEE
    assert blocks
