"""`multiprocessing` under `install`: what goes through the pool, and that nothing else changes."""

import re
from pathlib import Path

import pytest

from install_support import WITHOUT_PINYARD, python, run, run_both_ways, write
from support import START_METHODS, MiB

EACH_CLASS = """
    import concurrent.futures, random

    DATA = random.Random(0).randbytes(MiB)

    def echo(get, put):
        put(get()[::-1])

    def echo_through_a_child(context, there, back):
        child = context.Process(target=echo, args=(there.get, back.put))
        child.start()
        child.join()

    def use(context):
        for kind in context.Queue, context.SimpleQueue, context.JoinableQueue:
            there, back = kind(), kind()
            child = context.Process(target=echo_through_a_child, args=(context, there, back))
            child.start()
            there.put(DATA)
            assert back.get() == DATA[::-1]
            child.join()
        ours, theirs = context.Pipe()
        context.Process(target=echo, args=(theirs.recv, theirs.send)).start()
        ours.send(DATA)
        assert ours.recv() == DATA[::-1]
        with context.Pool(1) as pool:
            assert pool.map(same, [DATA]) == [DATA]
        with concurrent.futures.ProcessPoolExecutor(1, context) as executor:
            assert executor.submit(same, DATA).result() == DATA
"""


@pytest.mark.parametrize("method", START_METHODS)
def test_each_class_uses_the_pool_both_ways_and_in_grandchildren(tmp_path, method):
    main = """
    def main():
        use(multiprocessing.get_context(sys.argv[1]))
    """
    ran = run(tmp_path, EACH_CLASS + main, method)
    assert ran.by_pool // MiB == 12 and 0 < ran.by_pipe < 10_000


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_context_serves_only_its_own_queues(tmp_path, method):
    main = """
    def main():
        import pinyard
        from pinyard._install import state
        state.start_counting()
        context = pinyard.get_context(sys.argv[1])
        assert context.get_start_method() == sys.argv[1]
        use(context)
        assert state.counted(state.POOL) // MiB == 12
        with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
            assert pool.map(same, [DATA]) == [DATA]
        assert state.counted(state.POOL) // MiB == 12 and state.counted(state.PIPE) // MiB == 2
    """
    ended = python(write(tmp_path, EACH_CLASS + main), method)
    assert (ended.returncode, ended.stderr) == (0, "")


def test_install_may_follow_the_imports_and_be_repeated(tmp_path):
    program = """
    from multiprocessing import Pool, connection, queues

    def main():
        import pinyard
        from pinyard._install import state
        state.start_counting()
        earlier = multiprocessing.Queue()
        pinyard.install()
        pinyard.install()
        earlier.put(bytes(MiB))
        assert earlier.get() == bytes(MiB)
        with Pool(1) as pool:
            assert pool.apply(same, [bytes(MiB)]) == bytes(MiB)
        assert state.counted(state.POOL) // MiB == 2
    """
    ended = python(write(tmp_path, program))
    assert (ended.returncode, ended.stderr) == (0, "")


@pytest.mark.parametrize("threshold", [1, 256 << 10])
def test_each_kind_of_object_arrives_as_without_pinyard(tmp_path, threshold):
    program = """
    import hashlib
    import numpy as np

    class Sub(np.ndarray):
        pass

    def kinds(size):
        plain = np.arange(size * 6.0).reshape(size, 2, 3)
        fixed = plain.copy()
        fixed.flags.writeable = False
        yield from (plain, fixed, plain.T, plain.transpose(1, 0, 2), plain[::2], plain[:0])
        yield from (plain.astype(">f4"), plain.astype("M8[s]"), plain.astype("U3"), plain > 2)
        yield from (plain.astype("i1,f8"), plain[:9].astype(object), plain.view(Sub))
        yield from (np.broadcast_to(plain[0], plain.shape), np.ma.masked_less(plain, 2))
        yield from (plain.tobytes(), bytearray(plain.data), "é" * size * 9, list(range(size)))

    def describe(item):
        if not isinstance(item, np.ndarray):
            return type(item), hashlib.md5(repr(item).encode()).hexdigest()
        values = repr(item.tolist()).encode() if item.dtype.hasobject else item.tobytes()
        if item.dtype.names:
            values = item["f0"].tobytes() + item["f1"].tobytes()
        flags = [item.flags[name] for name in "CFWAO"]
        return type(item), item.dtype, item.shape, item.strides, flags, hashlib.md5(values).digest()

    def main():
        queue = multiprocessing.Queue()
        for item in *kinds(2), *kinds(20_000):
            queue.put([item, item])
            one, other = queue.get()
            print(describe(one), one is other)
    """
    ran = run_both_ways(tmp_path, program, options=[f"--threshold={threshold}"])
    assert ran.by_pool > 10 * MiB


def test_what_is_sent_is_a_copy_from_the_time_of_pickling(tmp_path):
    program = """
    import numpy as np

    def main():
        queue, array = multiprocessing.Queue(), np.ones(MiB)
        queue.put(array)
        assert queue._reader.poll(PATIENCE)
        array[:] = 2
        first = queue.get()
        queue.put(first)
        second = queue.get()
        second += 2
        if os.fork() == 0:
            first[:] = 9
            os._exit(0)
        os.wait()
        print(np.unique(array), np.unique(first), np.unique(second))
    """
    assert run_both_ways(tmp_path, program).by_pool > 16 * MiB


@pytest.mark.parametrize("threshold", [1, 256 << 10])
def test_messages_of_every_size_keep_their_order_and_their_bytes(tmp_path, threshold):
    """Most have the size of the one before, so that an offer could be taken for the wrong one."""
    program = """
    import pickle, random

    def messages():
        chance = random.Random(1)
        edges = [0, 1, 2, 16384, 65532, 65536, 250_000, 262_144, 4 * MiB, 8 * MiB + 1, 9 * MiB]
        for size in edges + [chance.randrange(1 << chance.randrange(21)) for _ in range(30)]:
            for _ in range(3):
                yield chance.randrange(4), (chance.randbytes(251) * (size // 251 + 1))[:size]

    def produce(end):
        for way, data in messages():
            end.send(data) if way < 2 else end.send_bytes(b"xx" + data + b"x", 2, len(data))

    def main():
        room = bytearray(10 * MiB)
        for duplex in False, True:
            reader, writer = multiprocessing.Pipe(duplex)
            multiprocessing.Process(target=produce, args=(writer,)).start()
            writer.close()
            for way, data in messages():
                assert multiprocessing.connection.wait([reader], PATIENCE) == [reader]
                assert data == [
                    reader.recv,
                    lambda: pickle.loads(reader.recv_bytes()),
                    reader.recv_bytes,
                    lambda: room[1 : 1 + reader.recv_bytes_into(room, 1)],
                ][way]()
    """
    ran = run(tmp_path, program, options=[f"--threshold={threshold}"])
    assert ran.by_pool > 120 * MiB and ran.by_pipe < 16 * MiB


def test_many_writers_and_readers_share_a_queue(tmp_path):
    program = """
    def produce(queue, first):
        for number in range(first, 120, 3):
            queue.put(bytes([number]) * (300_000 if number % 4 else 10))

    def consume(queue, results):
        for data in iter(queue.get, None):
            results.put(data[0] if data.count(data[0]) == len(data) else None)

    def main():
        queue, results = multiprocessing.Queue(), multiprocessing.Queue()
        for first in range(3):
            multiprocessing.Process(target=produce, args=(queue, first)).start()
            multiprocessing.Process(target=consume, args=(queue, results), daemon=True).start()
        assert sorted(results.get() for _ in range(120)) == list(range(120))
    """
    assert run(tmp_path, program).by_pool > 90 * 300_000


def test_a_sender_runs_no_further_ahead_than_without_pinyard(tmp_path):
    program = """
    def main():
        reader, writer = multiprocessing.Pipe()
        sent = []
        produce = lambda: [sent.append(writer.send(bytes(MiB))) for _ in range(9)]
        threading.Thread(target=produce, daemon=True).start()
        for count in range(9):
            assert reader.poll(PATIENCE)
            time.sleep(0.01)
            assert len(sent) <= count
            reader.recv()
    """
    assert run(tmp_path, program).by_pool > 8 * MiB


def test_errors_are_those_of_multiprocessing(tmp_path):
    program = """
    import concurrent.futures, select, socket

    class Unloadable:
        def __reduce__(self):
            return int, ("x", 2)

    def unpicklable(data):
        return data, threading.Lock()

    def die(data):
        os.kill(os.getpid(), signal.SIGKILL)

    def interrupt(*_):
        raise InterruptedError("by a signal")

    def alarm_once_full(writer):
        while select.select([], [writer], [], 0)[1]:
            time.sleep(0.01)
        time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGALRM)

    def show(function, *arguments):
        try:
            print(len(function(*arguments)))
        except Exception as error:
            print(type(error), str(error)[:24])

    def main():
        large = bytes(MiB)
        socket.setdefaulttimeout(9)
        with multiprocessing.Pool(1) as pool:
            show(pool.apply, unpicklable, [large])
            show(pool.apply, same, [unpicklable(large)])
            show(pool.apply, same, [large])
        with concurrent.futures.ProcessPoolExecutor(1) as executor:
            show(executor.submit(same, unpicklable(large)).result)
            show(executor.submit(die, large).result)
        items = multiprocessing.Queue()
        show(items.get, True, 0.01)
        items.put([Unloadable(), large])
        items.put(large)
        show(items.get)
        show(items.get)
        for duplex in False, True:
            reader, writer = multiprocessing.Pipe(duplex)
            refusing = threading.Thread(target=lambda: (show(reader.recv_bytes, 9), reader.close()))
            refusing.start()
            try:
                writer.send(large)
            except ConnectionError:
                refusing.join()
                show(writer.send, large)
            show(reader.recv)
            reader, writer = multiprocessing.Pipe(duplex)
            signal.signal(signal.SIGALRM, interrupt)
            threading.Thread(target=alarm_once_full, args=(writer,)).start()
            show(writer.send, large)
            writer.close()
            show(reader.recv)
            reader, writer = multiprocessing.Pipe(duplex)
            os.set_blocking(writer.fileno(), False)
            show(writer.send, large)
    """
    assert run_both_ways(tmp_path, program).by_pool > 6 * MiB


def test_a_pickler_that_the_program_has_put_in_is_used(tmp_path):
    program = """
    import marshal
    from multiprocessing.reduction import ForkingPickler

    def main():
        ForkingPickler.dumps, ForkingPickler.loads = lambda x, _=0: marshal.dumps(x), marshal.loads
        item = [same.__code__, bytes(MiB)]
        queue, (reader, writer) = multiprocessing.Queue(), multiprocessing.Pipe()
        queue.put(item)
        threading.Thread(target=writer.send, args=(item,)).start()
        print(queue.get() == item == reader.recv())
    """
    assert run_both_ways(tmp_path, program).by_pool > 2 * MiB


@pytest.mark.parametrize("duplex", [False, True])
def test_a_descriptor_that_reaches_another_program_carries_ordinary_bytes(tmp_path, duplex):
    program = f"""
    import subprocess
    import numpy as np

    def main():
        reader, writer = multiprocessing.Pipe({duplex})
        def send():
            writer.send(np.arange(MiB))
            writer.send_bytes(b"x" * 9 * MiB)
        sending = threading.Thread(target=send)
        sending.start()
        assert reader.poll(PATIENCE)  # the descriptor leaves only now, and stays open here too
        code = {WITHOUT_PINYARD!r} + f"end = Connection({{reader.fileno()}})\\n"
        code += "print(end.recv().sum(), end.recv_bytes().count(b'x'))"
        subprocess.run([sys.executable, "-c", code], pass_fds=[reader.fileno()], check=True)
        sending.join()
    """
    ran = run(tmp_path, program)
    assert ran.output.split() == [str(MiB * (MiB - 1) // 2), str(9 * MiB)]
    assert ran.by_pool == 0 and ran.by_pipe // MiB == 17


def test_a_child_whose_interpreter_lacks_pinyard_works(tmp_path):
    lacking = tmp_path / "lacking"
    lacking.mkdir()
    (lacking / "sitecustomize.py").write_text(WITHOUT_PINYARD)
    program = """
    import numpy as np

    def main():
        os.environ["PYTHONPATH"] = sys.argv[1]
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert pool.apply(eval, ["__import__('sys').modules['pinyard']"]) is None
            assert (pool.apply(same, [np.arange(MiB)]) == np.arange(MiB)).all()
    """
    assert run(tmp_path, program, lacking).by_pool == 0


def test_listeners_and_managers_carry_the_standard_pickle(tmp_path):
    program = """
    import pickle
    from multiprocessing.connection import Client, Listener

    def main():
        item = [bytearray(MiB)]
        for address in ("127.0.0.1", 0), None:
            with Listener(address) as listener:
                threading.Thread(target=lambda: Client(listener.address).send(item)).start()
                assert listener.accept().recv_bytes() == pickle.dumps(item)
        with multiprocessing.Manager() as manager:
            assert manager.list(item)[:] == item
    """
    ran = run(tmp_path, program)
    assert ran.by_pool == 0 and ran.by_pipe // MiB == 4


def test_kills_strand_nothing(tmp_path):
    program = """
    import random
    from support import eventually, resident
    from pinyard._install import pools

    def produce(end):
        while True:
            end.send(b"x" * 3 * MiB)

    def consume(end):
        while True:
            assert end.recv() == b"x" * 3 * MiB

    def main():
        multiprocessing.set_start_method("fork")
        reader, writer = multiprocessing.Pipe()
        sender = multiprocessing.Process(target=lambda: writer.send(bytes(100 * MiB)))
        sender.start()
        writer.close()
        assert reader.poll(PATIENCE)
        pool = pools.newest()
        assert resident() > 100 * MiB
        sender.kill()
        sender.join()
        eventually(lambda: resident() < 64 * MiB)
        try:
            reader.recv()
        except OSError as error:
            print(error)

        chance = random.Random(2)
        for turn in range(12):
            reader, writer = multiprocessing.Pipe(turn % 2)
            both = [multiprocessing.Process(target=produce, args=(writer,))]
            both += [multiprocessing.Process(target=consume, args=(reader,))]
            for process in both:
                process.start()
            assert reader.poll(PATIENCE)
            for process in chance.sample(both, 2):
                time.sleep(chance.random() / 50)
                process.kill()
                process.join()
                assert process.exitcode == -signal.SIGKILL
        eventually(lambda: pool.stats()[1] == 0)  # the bytes in use
    """
    ran = run(tmp_path, program)
    assert ran.output == "got end of file during message\n"


ROUND_TRIPS = """
    def round_trips():
        with multiprocessing.get_context("spawn").Pool(2) as pool:
            assert pool.map(same, [bytes(MiB)] * 4) == [bytes(MiB)] * 4
"""


@pytest.mark.parametrize(
    "obstacle",
    [
        "resource.setrlimit(resource.RLIMIT_FSIZE, (MiB, MiB))",
        "os.environ['PINYARD_POOL_SPIN_US'] = 'much'",
    ],
)
def test_without_a_pool_all_goes_the_standard_way_with_one_line(tmp_path, obstacle):
    main = f"""
    def main():
        import resource
        {obstacle}
        round_trips()
    """
    ran = run(tmp_path, ROUND_TRIPS + main, quiet=False)
    assert re.fullmatch(r"pinyard: multiprocessing runs the standard way: .*\n", ran.errors)
    assert ran.by_pool == 0


def test_a_message_that_the_pool_cannot_hold_goes_through_the_pipe(tmp_path):
    program = """
    def main():
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (32 * MiB, 32 * MiB))
        queue = multiprocessing.Queue()
        for size in 20 * MiB, MiB:
            queue.put(bytes(size))
            assert queue.get() == bytes(size)
        queue.close()
        queue.join_thread()
    """
    assert run(tmp_path, program).by_pool // MiB in (1, 21)


def test_an_unknown_python_runs_the_standard_way_with_one_line(tmp_path):
    main = """
    def main():
        import pinyard
        known, sys.version_info = sys.version_info, (3, 99, 0)
        pinyard.install()
        assert pinyard.get_context("spawn") is multiprocessing.get_context("spawn")
        sys.version_info = known
        round_trips()
        assert not hasattr(multiprocessing.connection.Connection, "_pinyard")
    """
    ended = python(write(tmp_path, ROUND_TRIPS + main))
    assert ended.returncode == 0
    assert re.fullmatch(r"pinyard: Python runs the standard way: .* 3\.99.*\n", ended.stderr)


def test_small_messages_make_no_pool(tmp_path):
    program = """
    def main():
        with multiprocessing.Pool(1) as pool:
            pool.map(same, range(9))
        assert "memfd:pinyard-install" in (maps := open("/proc/self/maps").read())
        assert maps.count("memfd:pinyard") == maps.count("memfd:pinyard-install")
        assert not {"numpy", "torch", "joblib"} & set(sys.modules)
    """
    assert run(tmp_path, program).by_pool == 0


def test_the_example_runs():
    example = Path(__file__).parents[2] / "examples/frames/frames.py"
    ended = python("-m", "pinyard", "--stats", example, "--frames=4")
    assert ended.returncode == 0 and "the brightest value is 43" in ended.stdout
    assert int(re.search(r"(\d+) bytes through shared", ended.stderr)[1]) > 8 * 1080 * 1920 * 3
