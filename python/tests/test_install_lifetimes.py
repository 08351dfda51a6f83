"""Under `install`: processes that come and go, limits, and memory that is given back."""

import pytest

from install_support import run, run_both_ways
from support import START_METHODS, MiB


@pytest.mark.parametrize("method", START_METHODS)
def test_results_outlive_the_workers_that_made_them(tmp_path, method):
    """The first worker makes the pool. Each ends before, or while, its result is read."""
    program = """
    import concurrent.futures

    def make(number):
        return bytes([number]) * MiB

    def nest(number):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            return pool.apply(make, [number])

    def main():
        context = multiprocessing.get_context(sys.argv[1])
        expected = [make(number) for number in range(4)]
        with context.Pool(2, maxtasksperchild=1) as pool:
            assert pool.map(make, range(4), 1) == expected
        with concurrent.futures.ProcessPoolExecutor(1, context) as executor:
            assert list(executor.map(nest, range(4))) == expected
    """
    assert run(tmp_path, program, method).by_pool // MiB == 12


def test_a_sender_that_may_end_before_the_reading_still_may(tmp_path):
    program = """
    def main():
        multiprocessing.set_start_method("fork")
        for duplex, size in (False, 60_000), (True, 150_000):
            reader, writer = multiprocessing.Pipe(duplex)
            sender = multiprocessing.Process(target=writer.send, args=(b"x" * size,))
            sender.start()
            sender.join(PATIENCE)
            print(sender.exitcode, reader.recv().count(b"x"))
    """
    run_both_ways(tmp_path, program, options=["--threshold=1"])


def test_a_busy_pool_can_be_terminated(tmp_path):
    program = """
    import random

    def work(data):
        time.sleep(data[0] / 1000)
        return data

    def main():
        chance = random.Random(3)
        for turn in range(20):
            with multiprocessing.get_context("fork").Pool(3) as pool:
                next(pool.imap(work, [bytes([turn % 3]) * MiB] * 300))
                time.sleep(chance.random() / 100)
        assert not multiprocessing.active_children()
    """
    assert run(tmp_path, program).by_pool > 40 * MiB


def test_memory_is_given_back_while_the_queue_lives_and_when_a_pipe_ends(tmp_path):
    program = """
    from support import eventually, resident

    def send(end):
        try:
            end.send(bytes(100 * MiB))
        except BrokenPipeError:
            print("broken")

    def main():
        queue = multiprocessing.Queue()
        queue.put(bytes(100 * MiB))
        assert len(queue.get()) == 100 * MiB
        eventually(lambda: resident() < 64 * MiB)

        reader, writer = multiprocessing.Pipe(duplex=False)
        threading.Thread(target=send, args=(writer,)).start()
        assert reader.poll(PATIENCE) and resident() > 100 * MiB
        reader.close()
        eventually(lambda: resident() < 64 * MiB)
    """
    assert run(tmp_path, program).output == "broken\n"


def test_the_pool_grows_for_a_message_that_it_cannot_hold(tmp_path):
    program = """
    def main():
        from pinyard._install import pools
        pools._FIRST_SIZE = 8 * MiB
        with multiprocessing.Pool(2) as pool:
            for size in MiB, 7 * MiB, 40 * MiB, MiB:
                assert pool.map(same, [b"x" * size] * 2) == [b"x" * size] * 2
    """
    ran = run(tmp_path, program)
    assert ran.by_pool // MiB == 4 * 49 and ran.by_pipe < 10_000


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_may_limit_its_address_space(tmp_path, method):
    """By then a forked one has inherited the pool's mapping."""
    program = """
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (2048 * MiB, 2048 * MiB))

    def work(data):
        return len(bytes(1024 * MiB)), data

    def main():
        context = multiprocessing.get_context(sys.argv[1])
        for _ in range(2):
            with context.Pool(1, limit) as pool:
                assert pool.map(work, [bytes(MiB)] * 2) == [(1024 * MiB, bytes(MiB))] * 2
    """
    assert run(tmp_path, program, method).by_pool > 0


def test_a_child_may_close_the_descriptors_that_it_does_not_know(tmp_path):
    program = """
    def main():
        ours, theirs = multiprocessing.Pipe()
        threading.Thread(target=ours.send, args=(bytes(MiB),)).start()
        theirs.recv()
        if os.fork() == 0:
            os.closerange(3, theirs.fileno())
            os.closerange(theirs.fileno() + 1, 1024)
            files = [open(sys.argv[1], "w+b", 0) for _ in range(20)]
            theirs.send(theirs.recv()[::-1])
            os._exit(sum(os.fstat(file.fileno()).st_size + file.tell() for file in files))
        ours.send(bytes(MiB) + b"x")
        assert ours.recv() == b"x" + bytes(MiB) and os.wait()[1] == 0
    """
    run(tmp_path, program, tmp_path / "file")


def test_a_bytearray_is_sent_as_it_was_when_the_pickler_came_to_it(tmp_path):
    program = """
    class Clears:
        def __reduce__(self):
            data.clear()
            return int, ()

    def main():
        global data
        data, queue = bytearray(b"x" * MiB), multiprocessing.Queue()
        queue.put([data, Clears()])
        print(queue.get()[0].count(b"x"))
    """
    assert run_both_ways(tmp_path, program).by_pool > MiB


def test_our_threads_cause_no_warning_at_a_fork(tmp_path):
    program = """
    def main():
        warnings.resetwarnings()
        multiprocessing.set_start_method("fork")
        reader, writer = multiprocessing.Pipe()
        for _ in range(2):
            multiprocessing.Process(target=writer.send, args=(bytes(MiB),)).start()
            assert reader.recv() == bytes(MiB)
    """
    assert run(tmp_path, program).by_pool > 2 * MiB
