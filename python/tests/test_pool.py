import copy
import gc
import os
import pickle
import select
import threading
import uuid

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
    left_waiting,
    overwrite_free_memory,
    resident,
    run,
    run_program,
    running,
    used,
)


@pytest.fixture
def pool():
    with pinyard.Pool(16 * MiB) as made:
        yield made


@pytest.mark.parametrize("shape", [5, (), (0,), (3, 0, 2), [2, 3], np.int64(4), np.array([2, 2])])
@pytest.mark.parametrize("dtype", [float, "u1", "c16", "M8[s]", "U3", "i2,f8", "(2,)f4", ">i4"])
def test_empty_is_shaped_as_numpys(pool, shape, dtype):
    ours, numpys = pool.empty(shape, dtype), np.empty(shape, dtype)
    assert (ours.shape, ours.dtype, ours.nbytes) == (numpys.shape, numpys.dtype, numpys.nbytes)
    assert ours.flags.writeable and ours.flags.aligned and ours.flags.c_contiguous


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda pool: pool.empty(3, object), TypeError, "pointers"),
        (lambda pool: pool.empty(3, "i4,O"), TypeError, "pointers"),
        (lambda pool: pool.empty((2, -1)), ValueError, "dimension"),
        (lambda pool: pool.empty((2**40, 2**40)), ValueError, "size"),
        (lambda pool: pool.allocate(1.5), TypeError, "whole number"),
        (lambda pool: pool.allocate(17 * MiB, timeout=None), MemoryError, "MiB"),
        (lambda pool: pool.allocate(1, timeout=float("nan")), ValueError, "timeout"),
        (lambda pool: pool.sender(""), ValueError, "name"),
        (lambda pool: pool.sender("a", depth=-1), ValueError, "depth"),
        (lambda pool: pool.sender("a").send_parts([b"a", b""]), ValueError, "empty"),
        (lambda pool: pool.remove_channel(1), TypeError, "str"),
        (lambda pool: pool.receiver(b"a"), TypeError, "str"),
        (lambda pool: pool.sender("a").send("text"), TypeError, "bytes-like"),
        (lambda pool: pool.sender("a").send(np.eye(4)[:, 0]), ValueError, "contiguous"),
        (lambda pool: pool.receiver("a").receive(0), TimeoutError, "in time"),
        (lambda pool: (pool.receiver("a"), pool.receiver("a")), BlockingIOError, "receiver"),
        (lambda _: pinyard.Pool(0), ValueError, "size"),
        (lambda _: pinyard.Pool(-1), ValueError, "size"),
        (lambda _: pinyard.Pool("1G"), TypeError, "whole number"),
        (lambda _: pinyard.Pool(MiB, name=""), ValueError, "empty"),
        (lambda _: pinyard.Pool(MiB, path="a\0b"), ValueError, "null"),
        (lambda _: pinyard.Pool(name="a", path="b"), ValueError, "not both"),
        (lambda _: pinyard.Pool(name=uuid.uuid4().hex), FileNotFoundError, "pool"),
        (lambda _: pinyard.Pool(path="/no/such/pool"), FileNotFoundError, "/no/such/pool"),
        (lambda _: pinyard.Pool(path=np.__file__), (ValueError, PermissionError), "numpy"),
        (lambda _: pinyard.Pool.attach(b"nonsense"), ValueError, "descriptor"),
        (lambda _: pinyard.Block.__new__(pinyard.Block), TypeError, "Block"),
        (lambda _: pinyard.configure("no.such=1"), ValueError, "no.such"),
    ],
)
def test_bad_input_raises_the_builtin_exception_and_changes_nothing(pool, call, error, cause):
    with pytest.raises(error, match=cause) as caught:
        call(pool)
    assert isinstance(caught.value, (pinyard.Error, TypeError, ValueError))
    assert used(pool) == 0


@pytest.mark.parametrize(
    "view_of",
    [
        memoryview,
        np.from_dlpack,
        lambda block: np.frombuffer(block, "u1")[10:],
        lambda block: np.ndarray(len(block), "u1", block),
    ],
)
def test_a_view_keeps_its_bytes_after_the_block_and_the_pool(view_of):
    pool = pinyard.Pool(4 * MiB)
    block = pool.allocate(MiB)
    memoryview(block)[:] = b"\7" * MiB
    view = view_of(block)
    assert np.shares_memory(view, np.frombuffer(block, "u1"))
    del block
    overwrite_free_memory(pool, MiB)
    pool.close()
    assert (np.asarray(view) == 7).all()


def test_a_pool_ends_with_its_last_array():
    gc.collect()
    before = descriptors()
    array = pinyard.Pool().empty(10)
    assert descriptors() > before
    del array
    assert descriptors() == before


def test_a_closed_pool_refuses_and_leaves_its_copies_open(pool):
    with copy.deepcopy(pool) as other:
        assert other == pool
    with pytest.raises(ValueError, match="closed"):
        other.allocate(1)
    other.close()
    assert len(pool.allocate(1)) == 1


def test_pickling_copies_and_can_be_repeated(pool):
    block = pool.allocate(MiB)
    array = np.frombuffer(block, "u1")
    array[:] = 7
    pickles = [pickle.dumps(thing, 5) for thing in (block, array, block, array)]
    overwrite_free_memory(pool, MiB)
    assert (array == 7).all()
    array[:] = 8
    assert all(bytes(pickle.loads(text)) == b"\7" * MiB for text in pickles * 2)
    assert isinstance(pickle.loads(pickles[0]), pinyard.Block)


def join_often(text):
    pools = [pickle.loads(text)]
    pools[0].allocate(1)  # a forked child joins at its first use
    before = descriptors()
    pools += [pickle.loads(text) for _ in range(100)]
    pools += [pinyard.Pool.attach(pools[0].descriptor()) for _ in range(10)]
    assert (pools[-1].stats().members, descriptors()) == (2, before)


@pytest.mark.parametrize("method", START_METHODS)
def test_a_process_joins_once(pool, method):
    run(join_often, pickle.dumps(pool), method=method)


def write_pickle(pool, path):
    path.write_bytes(pickle.dumps(pool))


def test_a_pickle_outlives_the_worker_that_made_it(pool, tmp_path):
    run(write_pickle, pool, tmp_path / "pickle")
    run(join_often, (tmp_path / "pickle").read_bytes(), method="spawn")


def test_the_pickle_of_an_ended_pool_says_so():
    text = pickle.dumps(pinyard.Pool(MiB))
    with pytest.raises(ConnectionError, match="pool"):
        pickle.loads(text)


def greet(where):
    with pinyard.Pool(**where) as pool, pool.sender("greetings") as sender:
        sender.send(b"hello")


@pytest.mark.parametrize("by", ["name", "path"])
def test_another_program_finds_a_pool(by, tmp_path):
    where = {"name": f"größe {uuid.uuid4()}"} if by == "name" else {"path": tmp_path / "größe"}
    with pinyard.Pool(4 * MiB, **where) as pool:
        assert pinyard.Pool(4 * MiB, **where) == pool
        run(greet, where, method="spawn")
        assert bytes(pool.receiver("greetings").receive(0)) == b"hello"


def test_a_child_that_is_a_named_pools_last_process_waits_for_a_receiver():
    name, kept, sent = uuid.uuid4().hex, [], Signal()

    def send():
        kept.append(pinyard.Pool(MiB, name=name, linger=PATIENCE))
        kept[0].sender("a").send(b"hello")
        sent.set()

    with running(send) as process:
        sent.wait()
        process.join(0.3)
        assert bytes(pinyard.Pool(name=name).receiver("a").receive(0)) == b"hello"


def test_a_pool_that_does_not_linger_says_what_it_lost(capfd):
    name = uuid.uuid4().hex
    pinyard.Pool(MiB, name=name, linger=0.01).sender("a").send(b"hello")
    assert "messages lost: 1" in capfd.readouterr().err
    pytest.raises(FileNotFoundError, pinyard.Pool, name=name)


def test_allocate_waits_for_room(pool):
    held = [pool.allocate(12 * MiB)]
    with pytest.raises(MemoryError):
        pool.allocate(12 * MiB)
    with pytest.raises(TimeoutError):
        pool.allocate(12 * MiB, timeout=0.01)
    freeing = threading.Timer(0.05, held.clear)  # which needs the GIL
    freeing.start()
    assert len(pool.allocate(12 * MiB, timeout=PATIENCE)) == 12 * MiB
    freeing.join()


def leave_holding(pool):
    array = pool.empty(8 * MiB, "u1")
    array[:] = 1
    os._exit(0)


def test_a_huge_pool_reuses_what_dead_processes_held():
    # With a margin, reuse would wait for the disks that other tests keep busy.
    settings = ("env", "PINYARD_POOL_MARGIN_MS=0")
    folder = os.path.dirname(__file__)
    run_program(
        f"import sys; sys.path.append({folder!r}); import test_pool; test_pool.outlive_others()",
        before=settings,
    )


def outlive_others():
    pool = pinyard.Pool(1 << 34)
    for _ in range(2):
        run(leave_holding, pool)
    before = resident()
    for _ in range(12):
        run(leave_holding, pool)
    assert resident() <= before + 10 * MiB
    assert pool.reclaim() >= 8 * MiB
    assert pool.trim() >= 8 * MiB


def test_sending_shares_a_whole_block_and_copies_anything_else(pool):
    sender, receiver = pool.sender("a"), pool.receiver("a")
    array = pool.empty(1000, "u1")
    array[:] = 7
    for data in array, array, array[1:], b"abc", b"":
        sender.send(data)
    assert sender.backlog() == receiver.backlog() == 5
    array[:] = 8
    got = [bytes(receiver.receive(0)) for _ in range(5)]
    assert got == [b"\10" * 1000, b"\10" * 1000, b"\7" * 999, b"abc", b""]
    overwrite_free_memory(pool, 1000)
    assert (array == 8).all()


def test_a_full_channel_waits_or_drops(pool):
    waiting, dropping = pool.sender("a", depth=1), pool.sender("a", depth=1, drop_oldest=True)
    waiting.send(b"first")
    with pytest.raises(TimeoutError):
        waiting.send(b"second", timeout=0.01)
    dropping.send(b"third")
    assert bytes(pool.receiver("a").receive(0)) == b"third" and dropping.dropped() == 1
    assert used(pool) == 0


def send_one(pool, text):
    pool.sender("a").send(text)


@pytest.mark.parametrize("senders", [0, 2])
def test_a_channel_stays_open_for_a_worker_that_has_not_begun(pool, senders):
    receiver = pool.receiver("a", senders=senders)
    run(send_one, pool, b"1")
    assert bytes(receiver.receive(0)) == b"1"
    with pytest.raises(TimeoutError):
        receiver.receive(0.01)
    run(send_one, pool, b"2")
    if senders:
        assert [bytes(block) for block in receiver] == [b"2"]
        with pytest.raises(EOFError):
            receiver.receive(0)


def echo(receiver, sender):
    sender.send(receiver.receive(PATIENCE))


@pytest.mark.parametrize("method", START_METHODS)
def test_a_child_opens_the_ends_that_it_is_given(pool, method):
    with running(echo, pool.receiver("in", shared=True), pool.sender("out"), method=method):
        pool.sender("in").send(b"abc")
        with pool.receiver("out") as receiver:
            assert select.select([receiver], [], [], PATIENCE)[0] == [receiver]
            assert bytes(receiver.receive(0)) == b"abc"


def test_closing_ends_each_threads_wait(pool):
    receiver, sender = pool.receiver("empty"), pool.sender("full", depth=1)
    sender.send(b"first")
    assert left_waiting(receiver.receive, receiver.close) == 0
    assert left_waiting(lambda: sender.send(b"more"), sender.close) == 0
    held, sender = pool.allocate(12 * MiB), pool.sender("no room")
    assert left_waiting(lambda: sender.send(bytes(len(held))), sender.close) == 0
    copied = copy.copy(pool)
    assert left_waiting(lambda: copied.allocate(len(held), timeout=None), copied.close) == 0


def test_a_closed_receiver_takes_no_message(pool):
    sender = pool.sender("a")
    for count in range(1, 20):
        receiver = pool.receiver("a")  # so the one before has ended, too
        assert (
            left_waiting(receiver.receive, lambda r=receiver: (r.close(), sender.send(b"1"))) == 0
        )
        assert bytes(pool.receiver("a").receive(0)) == b"1", count


def test_a_message_of_parts_arrives_whole(pool):
    receiver, array = pool.receiver("a"), pool.empty(3, "u1")
    receiver.sender().send_parts([b"head", array, [b"gath", b"ered"]])
    array[:] = 7
    pytest.raises(ValueError, receiver.receive, 0).match("parts")
    assert [bytes(part) for part in receiver.receive_parts(0)] == [b"head", b"\7\7\7", b"gathered"]


def test_flush_waits_until_all_was_received(pool):
    sender = pool.sender("a", depth=5000)
    for _ in range(5000):
        sender.send(b"", 0)
    pytest.raises(TimeoutError, sender.flush, 0.01)
    with running(lambda: [end.receive(0) for end in [pool.receiver("a")] * 5000]):
        sender.flush(PATIENCE)
    assert sender.backlog() == 0


def test_an_inbox_ends_with_its_receiver(pool):
    inbox = pool.inbox()
    sender = pool.sender(inbox.name)
    sender.send(bytes(MiB))
    assert sender.has_receiver() and pool.inbox().name != inbox.name
    inbox.close()
    assert not sender.has_receiver() and used(pool) == 0
    pytest.raises(pinyard.GoneError, sender.send, b"late")
    pytest.raises(pinyard.GoneError, pool.sender, inbox.name)


def test_removing_a_channel_frees_what_waits(pool):
    with pool.sender("a") as sender:
        sender.send(bytes(MiB))
        pytest.raises(pinyard.BusyError, pool.remove_channel, "a")
    assert (pool.remove_channel("a"), used(pool)) == (MiB, 0)


@pytest.mark.parametrize("options", [{}, {"size": 256 * MiB, "elastic": True}])
def test_an_elastic_pool_gives_pages_back(options):
    pool = pinyard.Pool(**options)
    pool.empty(100 * MiB, "u1")[:] = 1
    peak = resident()
    eventually(lambda: resident() < peak - 60 * MiB)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another user")
@pytest.mark.parametrize("size", [None, MiB])
def test_another_users_file_is_joined_only_on_request(size, tmp_path):
    pinyard.Pool(MiB, path=tmp_path / "pool").close()
    os.chown(tmp_path / "pool", 65534, -1)
    pytest.raises(PermissionError, pinyard.Pool, size, path=tmp_path / "pool")
    assert pinyard.Pool(size, path=tmp_path / "pool", any_owner=True).stats().members == 1
