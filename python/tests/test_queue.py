import collections
import copyreg
import gc
import itertools
import multiprocessing.connection
import multiprocessing.queues
import os
import pickle
import queue
import random
import signal
import threading
import time

import numpy as np
import pytest

import pinyard
from support import (
    PATIENCE,
    START_METHODS,
    MiB,
    Signal,
    descriptors,
    eventually,
    fork,
    left_waiting,
    overwrite_free_memory,
    resident,
    run,
    run_program,
    running,
    succeeded,
    used,
)


def passed_through(item, through=None):
    through = through or pinyard.Queue()
    through.put(item)
    return through.get_nowait()


def test_it_has_the_standard_interface():
    standard = {name for name in dir(multiprocessing.queues.Queue) if not name.startswith("_")}
    assert standard <= set(dir(pinyard.Queue))
    bounded = pinyard.Queue[int](maxsize=2)
    assert (bounded.qsize(), bounded.empty(), bounded.full()) == (0, True, False)
    for get in bounded.get_nowait, lambda: bounded.get(False, 9), lambda: bounded.get(True, 0.01):
        pytest.raises(queue.Empty, get)
    bounded.put(1)
    bounded.put_nowait(2)
    assert (bounded.qsize(), bounded.empty(), bounded.full()) == (2, False, True)
    for put in bounded.put_nowait, lambda x: bounded.put(x, timeout=-1):
        pytest.raises(queue.Full, put, 3)
    assert [bounded.get(), bounded.get(timeout=float("inf"))] == [1, 2]
    bounded.put(3)
    bounded.close()
    bounded.join_thread()
    assert (bounded.qsize(), bounded.empty(), bounded.full()) == (1, False, False)
    for call in bounded.get, lambda: bounded.put(1), lambda: pickle.dumps(bounded):
        pytest.raises(ValueError, call).match("closed")


def test_several_queues_can_be_awaited_by_their_readers():
    idle, busy = pinyard.Queue(), pinyard.Queue()
    readers = [idle._reader, busy._reader]
    with running(put_range, busy, 1):
        assert multiprocessing.connection.wait(readers, PATIENCE) == readers[1:]
    assert busy.get() == 0 and multiprocessing.connection.wait(readers, 0) == []


def test_any_picklable_object_arrives():
    cycle = [1]
    cycle.append(cycle)
    items = [
        None,
        "größe",
        b"x" * MiB,
        bytearray(MiB),
        list(range(50_000)),
        collections.Counter("a"),
    ]
    assert [passed_through(item) for item in items] == items
    copy = passed_through(cycle)
    assert copy[1] is copy


def test_a_connection_arrives_as_through_the_standard_queue():
    run_program("""
        import multiprocessing, pinyard
        queue, (reader, writer) = pinyard.Queue(), multiprocessing.Pipe()
        queue.put(writer)
        queue.get().send(1)
        assert reader.recv() == 1
    """)


def test_put_raises_for_what_cannot_be_pickled_and_loses_nothing():
    through = pinyard.Queue(pool=pinyard.Pool())
    with pytest.raises(TypeError, match="lock"):
        through.put([np.ones(MiB), threading.Lock()])
    assert through.empty() and used(through.pool) == 0


LAYOUTS = {
    "plain": lambda array: array,
    "transposed": lambda array: array.T,
    "strided": lambda array: array[::2, 1::3],
    "reversed": lambda array: array[::-1, ::-1],
    "broadcast": lambda array: np.broadcast_to(array[0], (3, *array.shape)),
    "dates": lambda array: array.view("M8[s]"),
    "records": lambda array: array.view([("a", "i4"), ("b", "u4")]),
    "scalar": lambda array: array[1, 1, ...],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("side", [6, 300])
@pytest.mark.parametrize("in_pool", [False, True])
def test_an_array_is_copied_by_put_unless_it_is_in_the_pool(layout, side, in_pool):
    through = pinyard.Queue()
    whole = (through.pool if in_pool else np).empty((side, side), "i8")
    whole.flat = np.arange(side * side)
    sent = LAYOUTS[layout](whole)
    expected = sent.copy()
    through.put({"array": sent})
    if not in_pool:
        whole[:] = 0
    got = through.get()["array"]
    assert got.dtype == expected.dtype and np.array_equal(got, expected)
    assert np.shares_memory(got, whole) == in_pool
    assert got.flags.writeable == (sent.flags.writeable or not in_pool)


@pytest.mark.parametrize(
    "array",
    [np.empty((0, 3)), np.array([{}, "a"] * 9000), np.ma.array(np.ones(9000), mask=True)],
)
def test_other_arrays_arrive(array):
    got = passed_through(array)
    assert (type(got), got.shape, got.tolist()) == (type(array), array.shape, array.tolist())


@pytest.mark.parametrize("size", [100, 100_000])
@pytest.mark.parametrize("step", [1, 2])
def test_the_byte_order_is_kept(size, step):
    sent = np.arange(size, dtype=">i4")[::step]
    got = passed_through(sent)
    assert (got.dtype.str, got.tobytes()) == (">i4", sent.tobytes())


def test_what_get_returns_keeps_nothing_of_the_pool():
    through = pinyard.Queue(pool=pinyard.Pool())
    through.put([np.ones(MiB, "u1"), pickle.PickleBuffer(bytearray(MiB)), b"\1" * MiB])
    assert 3 * MiB < through.pool.stats().in_transit < 3 * MiB + 1000
    array, raw, text = through.get()
    assert used(through.pool) == 0
    assert (array.sum(), raw, text) == (MiB, bytearray(MiB), b"\1" * MiB)


def test_a_message_has_any_number_of_large_arrays(monkeypatch):
    monkeypatch.setattr("pinyard._message.MOST_PARTS", 8)
    arrays = [np.full(10_000, number, order="F").reshape(100, 100).T for number in range(20)]
    through = pinyard.Queue()
    assert len(pinyard._pickling.dumps(arrays).parts) == 4
    assert np.array_equal(passed_through(arrays, through), arrays)


class Custom:
    pass


def test_the_reducers_of_multiprocessing_and_copyreg_are_obeyed():
    def child():
        through = pinyard.Queue()
        multiprocessing.reduction.register(Custom, lambda _: (str, ("registered",)))
        copyreg.pickle(np.ndarray, lambda array: (list, (array.tolist(),)))
        assert passed_through([Custom(), np.arange(2)], through) == ["registered", [0, 1]]

    assert succeeded(fork(child))


def test_a_put_that_times_out_keeps_no_copy_of_a_connection():
    run_program("""
        import multiprocessing, queue, pinyard
        full, (reader, writer) = pinyard.Queue(1), multiprocessing.Pipe(False)
        full.put(0)
        try:
            full.put(writer, timeout=0.01)
        except queue.Full:
            writer.close()
        assert reader.poll(60)  # its end
    """)


def test_the_sender_keeps_what_it_put_and_can_put_it_again():
    pool = pinyard.Pool(4 * MiB)
    first, second = pinyard.Queue(pool=pool), pinyard.Queue(pool=pool)
    block = pool.allocate(MiB)
    array = np.frombuffer(block, "u1")
    array[:] = 7
    assert np.shares_memory(passed_through(passed_through(array, first), second), array)
    assert np.shares_memory(np.frombuffer(passed_through(block, first), "u1"), array)
    overwrite_free_memory(pool, MiB)
    assert (array == 7).all()


def test_a_given_pool_that_is_full_does_not_stop_the_queue():
    through = pinyard.Queue(pool=pinyard.Pool(MiB))
    assert passed_through(np.ones(MiB), through).sum() == MiB


def put_range(through, count):
    for number in range(count):
        through.put(number)


@pytest.mark.parametrize("method", START_METHODS)
def test_any_number_of_items_outlive_their_producer(method):
    through = pinyard.Queue()
    run(put_range, through, 5000, method=method)
    assert through.qsize() == 5000
    assert [through.get_nowait() for _ in range(5000)] == list(range(5000))


def produce(through, name, count):
    for number in range(count):
        through.put((name, number, np.full(3000, number)))


def consume(through, results):
    got = []
    for name, number, array in iter(through.get, None):
        assert (array == number).all()
        got.append((name, number))
    results.put(got)


@pytest.mark.parametrize("maxsize", [0, 1])
def test_each_item_reaches_one_of_many_consumers_in_order(maxsize):
    through, results = pinyard.Queue(maxsize), pinyard.Queue()
    consumer = threading.Thread(target=consume, args=(through, results))
    with running(consume, through, results), running(consume, through, results):
        with running(produce, through, "a", 300), running(produce, through, "b", 300):
            consumer.start()
            produce(through, "c", 300)
        for _ in range(3):
            through.put(None)
    consumer.join()
    shares = [results.get_nowait() for _ in range(3)]
    assert sorted(itertools.chain(*shares)) == list(itertools.product("abc", range(300)))
    for share, producer in itertools.product(shares, "abc"):
        numbers = [number for name, number in share if name == producer]
        assert numbers == sorted(numbers)


def churn(through, started):
    # So many parts that most of the time is spent in the library.
    message = pinyard._pickling.dumps(
        [through.pool.allocate(64) for _ in range(300)], through.pool._id
    )
    transport = through._open()
    started.set()
    while True:
        transport.sender.send_parts(message.parts)
        transport.receiver.receive_parts()


def test_killed_processes_neither_wedge_it_nor_strand_a_block():
    through, kills = pinyard.Queue(4, pool=pinyard.Pool()), 30
    chance = random.Random(1)
    for _ in range(kills):
        started = Signal()
        with running(churn, through, started) as process:
            started.wait()
            time.sleep(chance.uniform(0, 0.002))
            process.kill()
        through.put("after", timeout=PATIENCE)
        while (item := through.get(timeout=PATIENCE)) != "after":
            assert len(item) == 300
    item = None
    assert used(through.pool) == 0


def test_a_killed_waiter_takes_no_item_with_it():
    through, started = pinyard.Queue(), Signal()
    with running(lambda: (started.set(), through.get())) as process:
        started.wait()
        time.sleep(0.02)
        process.kill()
    with running(put_range, through, 1):
        assert through.get(timeout=PATIENCE) == 0


def test_a_stopped_process_does_not_outlast_a_timeout():
    through, started = pinyard.Queue(), Signal()
    bounded, unbounded, shared = pinyard.Queue(1), pinyard.Queue(), through.pool.empty(10)
    with running(churn, through, started) as process:
        started.wait()
        for _ in range(3):
            time.sleep(0.002)
            os.kill(process.pid, signal.SIGSTOP)
            os.waitpid(process.pid, os.WUNTRACED)
            assert through.qsize() <= 1
            with pytest.raises(queue.Empty):
                while True:
                    through.get(timeout=0.01)
            # A wait for the pool's lock that ignored the time-out would end in BusyError.
            for item in np.ones(MiB), shared:
                unbounded.put_nowait(item)
            bounded.put(np.ones(MiB), timeout=0.01)
            with pytest.raises(queue.Full):
                bounded.put(shared, timeout=0.01)
            os.kill(process.pid, signal.SIGCONT)
            assert len(bounded.get(timeout=PATIENCE)) == MiB
            bounded.join_thread()
        process.kill()
    assert [len(unbounded.get(timeout=PATIENCE)) for _ in range(6)] == [MiB, 10] * 3


def test_the_last_process_frees_what_nobody_got():
    pool, closed = pinyard.Pool(), Signal()
    through = pinyard.Queue(pool=pool)
    for _ in range(2):
        through.put(np.ones(MiB))

    def child():
        closed.wait()
        assert through.get_nowait().sum() == MiB
        through.close()

    with running(child):
        through.close()
        closed.set()
    assert used(pool) == 0


def test_a_queue_whose_processes_were_killed_frees_what_nobody_got():
    pool, filled = pinyard.Pool(), Signal()

    def child():
        through = pinyard.Queue(pool=pool)
        through.put(np.ones(MiB))
        filled.set()
        signal.pause()

    with running(child) as process:
        filled.wait()
        process.kill()
    eventually(lambda: pool.stats().used == 0)


def test_a_forked_child_gets_a_queue_that_its_parent_closes_at_once():
    source, closed = pinyard.Queue(), Signal()
    source.put("item")
    source.put("left")

    def child():
        closed.wait()
        assert source.get_nowait() == "item"

    with running(child):
        source.close()
        assert source.qsize() == 2
        closed.set()


def test_closing_ends_each_threads_wait():
    empty, full = pinyard.Queue(), pinyard.Queue(1)
    full.put(1)
    assert left_waiting(empty.get, empty.close) == 0
    assert left_waiting(lambda: full.put(2), full.close) == 0


def relay(source, sink):
    sink.put(source.get(timeout=PATIENCE))


def test_a_spawned_child_gets_a_queue_that_its_parent_has_closed():
    pool = pinyard.Pool()
    source, sink = pinyard.Queue(pool=pool), pinyard.Queue()
    source.put("item")
    source.put("left")
    process = multiprocessing.get_context("spawn").Process(target=relay, args=(source, sink))
    process.start()
    source.close()
    process.join()
    assert sink.get_nowait() == "item" and used(pool) == 0


def test_thousands_of_queues_and_their_results_take_no_descriptors():
    pinyard.Queue()
    gc.collect()
    before = descriptors()
    queues = [pinyard.Queue() for _ in range(3000)]
    for number, through in enumerate(queues):
        pickle.loads(pickle.dumps(through)).put(np.full(10, number))
    assert succeeded(fork(lambda: queues[0].get_nowait()))
    assert [through.get_nowait()[0] for through in queues[1:]] == list(range(1, 3000))
    assert descriptors() <= before + 16  # those of another pool, on a machine with little memory


def test_the_memory_of_a_burst_goes_back_with_no_further_call():
    through, array = pinyard.Queue(), np.ones(16 * MiB, "u1")
    for _ in range(12):
        through.put(array)
    assert resident() >= 192 * MiB
    kept = [through.get() for _ in range(12)][5]
    eventually(lambda: resident() < 64 * MiB)
    assert kept.all()


def test_consumers_that_ended_with_their_arrays_keep_no_memory():
    through, held = pinyard.Queue(), []
    for _ in range(12):
        shared = through.pool.empty(8 * MiB, "u1")
        shared[:] = 1
        through.put([shared, shared.copy()])
        run(lambda: held.append(through.get()))
    eventually(lambda: resident() < 64 * MiB)
