"""Queues in processes whose limits allow only a small pool, or none."""

import textwrap

import pytest

from support import START_METHODS, run_program

PRELUDE = """
import contextlib, multiprocessing, queue, resource, sys, threading
sys.path.insert(0, {tests!r})
import numpy as np
import pinyard
from support import MiB, limit_address_space, resident
"""


def run_limited(text):
    tests = __file__.rpartition("/")[0]
    run_program(PRELUDE.format(tests=tests) + textwrap.dedent(text))


def test_an_item_and_a_backlog_may_exceed_the_pool_and_keep_their_order():
    run_limited("""
        limit_address_space(512 * MiB)
        first, second = pinyard.Queue(), pinyard.Queue()
        assert first.pool.stats().capacity < 40 * MiB
        shared = first.pool.empty(10)
        sizes = [MiB] * 60 + [100 * MiB] + [1000] * 5000 + [1] * 20_000
        for number, size in enumerate(sizes):
            first.put_nowait([np.full(size, number % 251, "u1"), shared])
        second.put_nowait(bytes(MiB))  # another queue is not held up
        assert second.get_nowait() == bytes(MiB)
        for number, size in enumerate(sizes):
            array, same = first.get_nowait()
            assert (len(array), array.min(), array.max()) == (size, number % 251, number % 251)
            assert np.shares_memory(same, shared)
        assert resident() < 48 * MiB
    """)


def test_an_unbounded_queue_takes_items_while_its_pool_is_full():
    run_limited("""
        through = pinyard.Queue(pool=pinyard.Pool(MiB))
        held = []
        for size in 2**16, 2**12, 64:
            with contextlib.suppress(MemoryError):
                while True:
                    held.append(through.pool.allocate(size))
        array = np.zeros(MiB)
        for number in range(50):
            array[0] = number
            through.put_nowait(array if number % 10 == 0 else [number])
        assert through.qsize() == 50 and threading.active_count() == 2
        held.clear()
        assert [through.get(timeout=60)[0] for _ in range(50)] == list(range(50))
    """)


def test_a_bounded_queue_keeps_its_bound_and_its_timeouts_while_its_pool_is_full():
    run_limited("""
        import pinyard._queue
        pinyard._queue._PATIENCE = 1000  # so a put that outwaits its own time-out hangs
        through = pinyard.Queue(2, pool=pinyard.Pool(MiB))
        held = []
        for size in 2**16, 2**12, 64, 1:
            with contextlib.suppress(MemoryError):
                while True:
                    held.append(through.pool.allocate(size))
        through.put(0, timeout=0.01)
        through.put_nowait(1)
        with contextlib.suppress(queue.Full):
            through.put(2, timeout=0.01)
        assert through.qsize() == 2 and threading.active_count() == 2
        held.clear()
        assert [through.get(timeout=60) for _ in range(2)] == [0, 1]
    """)


def test_cancel_join_thread_lets_a_producer_with_a_feeder_exit():
    run_limited("""
        through = pinyard.Queue(pool=pinyard.Pool(MiB))
        through.cancel_join_thread()
        while threading.active_count() == 1:
            through.put(bytes(200))
    """)


def test_a_put_that_times_out_leaves_nothing_in_the_file():
    run_limited("""
        full = pinyard.Queue(1, pool=pinyard.Pool(MiB))
        full.put(1)
        try:
            full.put(bytes(32 * MiB), timeout=0.01)
        except queue.Full:
            assert resident() < 16 * MiB
        assert full.qsize() == 1
    """)


@pytest.mark.parametrize("method", START_METHODS)
def test_producers_share_the_file(method):
    run_limited(f"""
        through = pinyard.Queue(pool=pinyard.Pool(MiB))
        items = [bytes([number]) * (2 * MiB + number) for number in range(3)]
        context = multiprocessing.get_context({method!r})
        producers = [context.Process(target=through.put, args=(item,)) for item in items]
        for step in "start", "join":
            for producer in producers:
                getattr(producer, step)()
        assert sorted(through.get_nowait() for _ in items) == items
    """)


def test_idle_queues_leave_the_address_space_to_the_program():
    run_limited("""
        limit_address_space(1024 * MiB)
        queues = [pinyard.Queue() for _ in range(400)]
        assert np.empty(700 * MiB, "u1").size
    """)


@pytest.mark.parametrize("most", [4096, 1 << 26])
def test_where_files_are_limited_it_is_the_standard_queue(most):
    run_limited(f"""
        resource.setrlimit(resource.RLIMIT_FSIZE, ({most}, {most}))
        through = pinyard.Queue(1)
        through.put(np.ones(70 * MiB, "u1"))
        assert through.full() and through.get().sum() == 70 * MiB and through.empty()
        through.close()
        through.join_thread()
    """)
