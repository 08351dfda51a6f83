import contextlib
import ctypes
import os
import pickle
import signal
import weakref

import numpy as np
import pytest

import pinyard
from support import (
    PATIENCE,
    START_METHODS,
    MiB,
    Signal,
    eventually,
    fork,
    overwrite_free_memory,
    run,
    running,
    succeeded,
)


@pytest.fixture
def endpoint():
    with pinyard.Endpoint() as made:
        yield made


@pytest.fixture
def peer(endpoint):
    with endpoint.connect(endpoint.address) as made:
        yield made


def double_second_half(peer, handle):
    half = np.empty(500)
    peer.read(handle, half, half.nbytes)
    peer.write(handle, 2 * half, half.nbytes)


@pytest.mark.parametrize("method", START_METHODS)
def test_a_peer_reads_and_writes_an_ordinary_array(endpoint, peer, method):
    array = np.ones(1000)
    with endpoint.share(array, writable=True) as loan:
        run(double_second_half, peer, loan.handle, method=method)
    assert array.tolist() == [1] * 500 + [2] * 500


LAYOUTS = {
    "rows": lambda array: array[::2, :40],
    "columns": lambda array: array[:, ::3],
    "transposed": lambda array: array.T,
    "reversed": lambda array: array[::-1],
    "dates": lambda array: array.view("M8[s]")[:, 1:],
    "memoryview": lambda array: memoryview(array[0])[::2],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_strided_array_is_read_and_written_in_c_order(endpoint, peer, layout):
    lent, whole = np.arange(1, 4000), np.zeros((50, 60), "i8")
    local = LAYOUTS[layout](whole)
    count = np.size(local)
    with endpoint.share(lent, writable=True) as loan:
        peer.read(loan.handle, local, 8)
        assert np.asarray(local).astype("i8").ravel().tolist() == list(range(2, 2 + count))
        assert np.count_nonzero(whole) == count
        peer.write(loan.handle, local)
    assert lent[: count + 1].tolist() == [*range(2, 2 + count), count + 1]


def test_a_list_is_read_and_written_in_one_call_or_not_at_all(endpoint, peer):
    lent = np.arange(100, dtype="u1")
    first, second, rows = bytearray(2), np.zeros(3, "u1"), np.zeros((3, 2), "u1")
    with endpoint.share(lent, writable=True) as loan:
        peer.read(loan.handle, [(10, first), second, (20, rows, 10)], 1)
        assert [*first, *second, *rows.flat] == [11, 12, 13, 14, 15, 21, 22, 31, 32, 41, 42]
        pytest.raises(ValueError, peer.write, loan.handle, [(0, first), (99, first)])
        pytest.raises(ValueError, peer.write, loan.handle, [(0, rows, 2**62)])
        assert lent.tolist() == list(range(100))
        peer.write(loan.handle, [(0, rows, 3), (98, b"ab")])
    assert [*lent[:8], *lent[98:]] == [21, 22, 2, 31, 32, 5, 41, 42, *b"ab"]


def test_connecting_to_a_stopped_owner_times_out():
    addresses = pinyard.Queue()
    with running(lend, pinyard.Pool(4 * MiB), addresses) as owner:
        address, _ = addresses.get(timeout=PATIENCE)
        os.kill(owner.pid, signal.SIGSTOP)
        os.waitpid(owner.pid, os.WUNTRACED)
        pytest.raises(TimeoutError, pinyard.Peer, address, timeout=0.05).match("50 ms")
        owner.kill()


@pytest.mark.parametrize("forked", [False, True])
def test_a_view_for_reading_cannot_be_written_even_by_its_address(endpoint, peer, forked):
    array = pinyard.Pool(4 * MiB).empty(MiB, "u1")
    with endpoint.share(array, writable=True) as loan:
        view = np.frombuffer(peer.map(loan.handle), "u1")

        def write():
            # As torch.from_numpy allows. The kernel answers EFAULT where a store would be killed.
            alias = (ctypes.c_char * MiB).from_address(view.ctypes.data)
            with open("/dev/zero", "rb", buffering=0) as zeroes:
                pytest.raises(OSError, zeroes.readinto, alias).match("Bad address")

        assert not view.flags.writeable
        assert succeeded(fork(write)) if forked else write() is None


def test_no_write_lands_after_a_loan_is_closed(endpoint, peer):
    lent, ones = np.zeros(8 * MiB, "u1"), np.ones(8 * MiB, "u1")

    def write(handle):
        with contextlib.suppress(pinyard.StaleError):
            while True:
                peer.write(handle, ones)

    for _ in range(5):
        loan = endpoint.share(lent, writable=True)
        with running(write, loan.handle):
            eventually(lambda: lent[0])
            loan.close()
            lent[-1] = lent[0] = 0
        assert lent[-1] == lent[0] == 0


def test_a_loan_keeps_its_buffer_alive_and_in_place(endpoint, peer):
    data, into = bytearray(b"abc"), bytearray(3)
    with endpoint.share(data):
        pytest.raises(BufferError, data.clear)
    data.clear()
    loan = endpoint.share(np.full(3, 7, "u1"))
    peer.read(loan.handle, into)
    assert into == b"\7\7\7"


def test_mistakes_raise_the_builtin_exceptions(endpoint, peer):
    loan = endpoint.share(b"abc")
    pytest.raises(PermissionError, peer.write, loan.handle, b"x")
    pytest.raises(ValueError, peer.read, loan.handle, bytearray(4))
    pytest.raises(ValueError, peer.read, loan.handle, bytearray(1), -1)
    pytest.raises(ValueError, peer.read, loan.handle[:-1], bytearray(1))
    pytest.raises(BufferError, peer.read, loan.handle, b"read-only")
    pytest.raises(BufferError, endpoint.share, b"read-only", writable=True)
    pytest.raises(TypeError, endpoint.share, np.array([None]), writable=True).match("objects")
    pytest.raises(OSError, peer.map, loan.handle).match("Pool")
    loan.revoke()
    pytest.raises(pinyard.StaleError, peer.read, loan.handle, bytearray(1))
    with pinyard.Endpoint() as other:
        address = other.address
    pytest.raises(ConnectionError, pinyard.Peer, address)
    assert succeeded(fork(lambda: pytest.raises(RuntimeError, endpoint.share, b"abc")))


def test_a_view_aliases_pool_memory_and_outlasts_the_loan(endpoint, peer):
    pool = pinyard.Pool(4 * MiB)
    array = pool.empty(MiB, "u1")
    loan = endpoint.share(array, writable=True)
    assert peer.mechanism(loan.handle) == "mapped"
    assert memoryview(peer.map(loan.handle)).readonly
    view = peer.map(loan.handle, writable=True)
    np.frombuffer(view, "u1")[:] = 7
    assert (array == 7).all() and not view.stale
    pytest.raises(TimeoutError, loan.revoke, 0.01)
    for bound_to_this_process in view, loan, endpoint:
        pytest.raises(TypeError, pickle.dumps, bound_to_this_process, 0)
    lent = weakref.ref(array)
    del array
    loan.close()
    peer.close()
    overwrite_free_memory(pool, MiB)
    assert view.stale and (np.from_dlpack(view) == 7).all()
    del view
    assert lent() is None


def lend(pool, loans):
    array = pool.empty(MiB, "u1")
    array[:] = 7
    with pinyard.Endpoint() as endpoint, endpoint.share(array) as loan:
        loans.put((endpoint.address, loan.handle))
        Signal().wait()


def test_a_view_keeps_its_bytes_after_the_owner_is_killed_and_in_a_forked_child():
    pool, loans, overwritten = pinyard.Pool(4 * MiB), pinyard.Queue(), Signal()
    with running(lend, pool, loans) as owner:
        address, handle = loans.get(timeout=PATIENCE)
        held = [np.frombuffer(pinyard.Peer(address).map(handle), "u1")]
        owner.kill()
    overwrite_free_memory(pool, MiB)
    assert (held[0] == 7).all()

    def child():
        overwritten.wait()
        assert (held[0] == 7).all()

    pid = fork(child)
    held.clear()
    overwrite_free_memory(pool, MiB)
    overwritten.set()
    assert succeeded(pid)
