"""Forks, signals, threads and the interpreter's exit."""

import os
import resource
import signal
import subprocess
import threading

import numpy as np
import pytest

import pinyard
from support import (
    PATIENCE,
    MiB,
    Signal,
    descriptors,
    fork,
    overwrite_free_memory,
    run,
    run_program,
    succeeded,
    used,
)


def filled(pool, size, value=7):
    array = pool.empty(size, "u1")
    array[:] = value
    return array


@pytest.mark.parametrize("size", [1000, MiB])
def test_a_child_keeps_an_array_that_its_parent_frees(size):
    pool, overwritten = pinyard.Pool(4 * MiB), Signal()
    held = [filled(pool, size)[5:]]

    def child():
        overwritten.wait()
        assert (held[0] == 7).all()

    pid = fork(child)
    held.clear()
    overwrite_free_memory(pool, size)
    overwritten.set()
    assert succeeded(pid)
    assert used(pool) == 0


def test_a_parent_keeps_an_array_that_its_child_writes_and_frees():
    pool = pinyard.Pool(4 * MiB)
    held = [filled(pool, MiB)]

    def child():
        held.pop()[:] = 8
        overwrite_free_memory(pool, MiB)

    assert succeeded(fork(child))
    assert (held[0] == 8).all()


def test_an_array_is_freed_while_the_child_that_dropped_it_lives():
    pool, dropped, seen = pinyard.Pool(4 * MiB), Signal(), Signal()
    held = [filled(pool, MiB)]
    pid = fork(lambda: (held.clear(), dropped.set(), seen.wait()))
    held.clear()
    dropped.wait()
    assert pool.stats().used == 0
    seen.set()
    assert succeeded(pid)


def test_a_grandchild_keeps_an_array_after_its_ancestors_are_killed():
    pool, overwritten, intact = pinyard.Pool(4 * MiB), Signal(), Signal()

    def grandchild(array):
        overwritten.wait()
        assert (array == 7).all()
        intact.set()

    def fork_and_die(work):
        fork(work)
        os.kill(os.getpid(), signal.SIGKILL)

    def owner():
        array = filled(pool, MiB)
        os.waitpid(fork(lambda: fork_and_die(lambda: grandchild(array))), 0)
        os.kill(os.getpid(), signal.SIGKILL)

    os.waitpid(fork(owner), 0)
    overwrite_free_memory(pool, MiB)
    overwritten.set()
    intact.wait()


def fork_short_of_descriptors(spare):
    pool, overwritten = pinyard.Pool(4 * MiB), Signal()
    held = [filled(pool, size) for size in (100, 100, MiB)]
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    fillers = []
    with pytest.raises(OSError, match="Too many"):
        while True:
            fillers.append(os.dup(0))
    for _ in range(spare):
        os.close(fillers.pop())

    def child():
        overwritten.wait()
        assert all((array == 7).all() for array in held)

    pid = fork(child)
    held.clear()
    overwrite_free_memory(pool, MiB)
    overwrite_free_memory(pool, 100)
    overwritten.set()
    assert succeeded(pid)


@pytest.mark.parametrize("spare", [0, 1, 2, 3])
def test_a_child_that_cannot_join_still_keeps_its_arrays(spare):
    run(fork_short_of_descriptors, spare)


def test_a_child_keeps_more_arrays_than_the_pool_has_references():
    pool, overwritten = pinyard.Pool(2 * MiB), Signal()
    held = [filled(pool, 64) for _ in range(10_000)]

    def child():
        overwritten.wait()
        assert (np.stack(held) == 7).all()

    pid = fork(child)
    held.clear()
    overwrite_free_memory(pool, 64)
    overwritten.set()
    assert succeeded(pid)
    assert used(pool) == 0


def test_a_child_keeps_what_another_thread_allocates_as_it_is_forked():
    pool, held, stop = pinyard.Pool(4 * MiB), [], threading.Event()

    def churn():
        while not stop.is_set():
            held[:] = [filled(pool, 256 << 10)]
            filled(pool, 256 << 10, 0xEE)

    def child():
        threading.Event().wait(0.01)
        assert all((array == 7).all() for array in held)

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        assert all(succeeded(fork(child)) for _ in range(15))
    finally:
        stop.set()
        thread.join()
    held.clear()
    assert used(pool) == 0


def test_children_that_exec_leave_nothing():
    pool = pinyard.Pool(4 * MiB)
    array, before = filled(pool, MiB), descriptors()
    subprocess.run(["true"], check=True)
    subprocess.run(["true"], check=True, preexec_fn=lambda: None)
    del array
    assert (used(pool), pool.stats().members) == (0, 1)
    assert descriptors() <= before


def test_a_child_that_dies_before_it_takes_its_references_strands_none():
    run_program("""
        import os
        os.register_at_fork(after_in_child=lambda: os._exit(0))
        import pinyard
        pool = pinyard.Pool()
        block = pool.allocate(1000)
        os.waitpid(os.fork(), 0)
        del block
        assert pool.stats().used == 0
    """)


def test_forks_warn_only_of_the_programs_own_threads():
    run_program("""
        import os, pickle, sys, threading, uuid, warnings
        os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
        import pinyard

        def fork_warns():
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                os.waitpid(os.fork() or os._exit(0), 0)
            return bool(caught)

        queue = pinyard.Queue(pool=pinyard.Pool())
        queue.put(pickle.dumps(queue))
        threaded = pinyard.Endpoint(), pinyard.Pool(1 << 20, name=uuid.uuid4().hex)
        assert not fork_warns()
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        assert fork_warns() == (sys.version_info >= (3, 12))
    """)


def wait_to_allocate():
    pool = pinyard.Pool(4 * MiB)
    return pool.allocate(3 * MiB), pool.allocate(3 * MiB, timeout=None)


def wait_to_put():
    queue = pinyard.Queue(1)
    queue.put(1)
    queue.put(2)


def wait_to_send():
    sender = pinyard.Pool().sender("a", depth=1)
    sender.send(b"1")
    sender.send(b"2")


def wait_to_flush():
    sender = pinyard.Pool().sender("a")
    sender.send(b"1")
    sender.flush()


def wait_to_revoke():
    endpoint = pinyard.Endpoint()
    loan = endpoint.share(pinyard.Pool().allocate(100))
    return endpoint.connect(endpoint.address).map(loan.handle), loan.revoke()


WAITS = {
    "allocate": wait_to_allocate,
    "flush": wait_to_flush,
    "get": lambda: pinyard.Queue().get(timeout=10 * PATIENCE),
    "put": wait_to_put,
    "receive": lambda: pinyard.Pool().receiver("a").receive(),
    "revoke": wait_to_revoke,
    "send": wait_to_send,
}


@pytest.mark.parametrize("wait", WAITS)
def test_a_wait_releases_the_gil_and_obeys_ctrl_c(wait):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    ctrl_c = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        ctrl_c.start()
        WAITS[wait]()
    ctrl_c.join()
    signal.signal(signal.SIGINT, previous)


def test_the_interpreter_exits_under_waiting_daemon_threads():
    run_program("""
        import threading, time, pinyard

        class SlowEnd:
            def __del__(self, sleep=time.sleep):
                sleep(0.2)

        queue, pool = pinyard.Queue(), pinyard.Pool()
        for wait in queue.get, pool.receiver("a").receive:
            threading.Thread(target=wait, daemon=True).start()
        array, time.slow_end = pool.empty(10), SlowEnd()
    """)


def test_the_package_works_without_pytorch():
    run_program("""
        import sys
        sys.modules["torch"] = None
        import pinyard
        queue = pinyard.Queue()
        queue.put([queue.pool.empty(3), range(3)])
        assert len(queue.get()) == 2
    """)


def test_importing_is_light_and_changes_no_setting(tmp_path):
    (tmp_path / "settings").write_text("pool.socket = true")
    run_program(f"""
        import os, sys
        os.environ["PINYARD_CONFIG"] = "{tmp_path}/settings"
        import pinyard
        assert not {{"multiprocessing", "numpy", "torch"}} & set(sys.modules)
        pool = pinyard.Pool(1 << 20)
        pool.descriptor()
        assert len(os.listdir("/proc/self/task")) == 2  # that of the socket
        queue = pinyard.Queue()
        queue.put(1)
        assert queue.get() == 1 and "numpy" not in sys.modules
    """)
