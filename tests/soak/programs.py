"""Runs whole programs while their processes are killed and stopped at random.

It fails if a byte is wrong, if a program fails or hangs, if memory passes the cap, or if a process
that is spared uses more and more. The spared processes change halfway, so that each kind both
dies often and lives long.
"""

import argparse
import collections
import contextlib
import ctypes
import itertools
import json
import os
import random
import re
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MiB = 1 << 20
PATIENCE = 60  # seconds for what should take none, on a loaded machine
FEWEST_ROUNDS = 6
SKIPPED = 77
PR_SET_PDEATHSIG, SYS_IO_URING_SETUP = 1, 425
# For what levels off, or depends on the moment of the sample.
SLACK = {"private KiB": 4096, "shared KiB": 49152, "descriptors": 12, "mappings": 32, "threads": 4}

libc = ctypes.CDLL(None)
counts = collections.Counter()


def require(condition, otherwise):
    if not condition:
        sys.exit(f"soak: {otherwise}")


def pools_of(pid):
    """The KiB of each open pool or file of the soak, whichever process touched it."""
    pools = {}
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if re.match("/memfd:pinyard|.*/pinyard-soak-", os.readlink(link)):
                file = link.stat()
                pools[file.st_dev, file.st_ino] = file.st_blocks // 2
    return pools


def usage_of(pid):
    folder = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
    return {
        "private KiB": int(status.get("RssAnon", "0").split()[0]),
        "shared KiB": sum(pools_of(pid).values()),
        "descriptors": len(os.listdir(folder / "fd")),
        "mappings": (folder / "maps").read_bytes().count(b"\n"),
        "threads": int(status["Threads"]),
    }


class Program:
    """One command through all its lives. `check` gets each line that it prints."""

    def __init__(self, name, command, check=None):
        self.name, self.command, self.check = name, list(map(str, command)), check
        self.process, self.lines = None, 0

    def start(self, cap):
        def prepare():
            resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
            libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)

        self.process = subprocess.Popen(
            self.command, stdout=subprocess.PIPE, start_new_session=True, preexec_fn=prepare
        )
        os.set_blocking(self.process.stdout.fileno(), False)
        self.unfinished = ""

    def read(self):
        text = self.unfinished + (self.process.stdout.read() or b"").decode()
        *lines, self.unfinished = text.split("\n")
        for line in lines:
            self.lines += 1
            if self.check:
                self.check(line)

    def children(self):
        found = []
        for listing in Path(f"/proc/{self.process.pid}/task").glob("*/children"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                found += map(int, listing.read_text().split())
        return found

    def signal_all(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def kill(self):
        self.signal_all(signal.SIGKILL)
        self.process.wait()
        self.read()
        self.process.stdout.close()
        require(self.process.returncode == -signal.SIGKILL, f"{self.name} has failed")


class Soak:
    programs: list[Program]
    spared: list[list[Program]]  # in each phase; these are only stopped, and are measured

    def __init__(self, build, folder, cap):
        self.build, self.folder, self.cap = build, folder, cap

    def wait_until(self, condition, otherwise):
        deadline = time.monotonic() + PATIENCE
        while True:
            for program in self.programs:
                program.read()
                status = program.process.poll()
                require(status is None, f"{program.name} has ended with status {status}")
            if condition():
                return
            require(time.monotonic() < deadline, otherwise)
            time.sleep(0.005)

    def let_run(self, seconds):
        end = time.monotonic() + seconds
        self.wait_until(lambda: time.monotonic() >= end, "the soak was held up")

    def expect_progress(self):
        self.let_run(0)
        goals = [(each, each.lines + 2) for each in self.programs if each.check]
        for program, goal in goals:
            self.wait_until(lambda p=program, g=goal: p.lines >= g, f"{program.name} hangs")

    def disturb(self, spared, longest_stop):
        """Kills and stops overlap, so that some die, or join, while others are stopped."""
        for _ in range(4):
            program = random.choice(self.programs)
            pid = random.choice([program.process.pid, *program.children()])
            stops = random.random() < 0.4 or (pid == program.process.pid and program in spared)
            if stops or pid != program.process.pid:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGSTOP if stops else signal.SIGKILL)
            else:
                program.kill()
                program.start(self.cap)
            counts["stops" if stops else "kills"] += 1
            self.let_run(0.1 * random.random() ** 3)  # often so short that one dies as it starts
        self.let_run(longest_stop * random.random() ** 16)
        self.check_cap()
        for program in self.programs:
            program.signal_all(signal.SIGCONT)

    def check_cap(self):
        private, pools = 0, {}
        for program in self.programs:
            for pid in [program.process.pid, *program.children()]:
                with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
                    private += usage_of(pid)["private KiB"]
                    pools |= pools_of(pid)
        total = private + sum(pools.values())
        counts["most MiB in all"] = max(counts["most MiB in all"], total >> 10)
        require(total << 10 <= self.cap, f"the programs use {total >> 10} MiB, more than the cap")

    def run(self, seconds):
        for program in self.programs:
            program.start(self.cap)
        self.expect_progress()
        flat = True
        for spared in self.spared:
            samples, end = [], time.monotonic() + seconds / len(self.spared)
            while len(samples) < FEWEST_ROUNDS or time.monotonic() < end:
                self.disturb(spared, longest_stop=min(seconds / 20, 3))
                self.expect_progress()
                samples.append([usage_of(program.process.pid) for program in spared])
            for program, own in zip(spared, zip(*samples, strict=True), strict=True):
                flat &= stays_flat(program.name, own)
        self.finish()
        return flat

    def finish(self):
        """Checks what is left at the end."""

    def command(self, *arguments):
        tool = [self.build / "bin/pinyard", *arguments, "--json"]
        ended = subprocess.run(tool, stdout=subprocess.PIPE, timeout=PATIENCE)
        require(ended.returncode == 0, f"pinyard {arguments[0]} has failed")
        return json.loads(ended.stdout)

    def expect_empty(self, ended, pool):
        """Once the programs that allocate have ended, no block may be left."""
        for program in ended:
            program.kill()
            self.programs.remove(program)
        path = self.command("stat", pool)["pools"][0]["path"]

        def is_empty():
            self.command("reclaim", path)
            return self.command("stat", path)["pools"][0]["used"] == 0

        self.wait_until(is_empty, "the pool has lost blocks")
        self.command("check", path)


def stays_flat(name, samples):
    """A leak lifts every later sample and noise only some, so it compares extremes."""
    third, flat = len(samples) // 3, True
    print(f"{f'{name}, {len(samples)} rounds':28} most in first third  least in last third")
    for gauge, slack in SLACK.items():
        early = max(sample[gauge] for sample in samples[:third])
        late = min(sample[gauge] for sample in samples[-third:])
        grows = late > early + slack
        print(f"  {gauge:26} {early:19} {late:20}  {'GROWS' if grows else 'flat'}", flush=True)
        flat &= not grows
    return flat


def count_items(line):
    counts["items checked"] += int(line)


class KvStore(Soak):
    """The clients' keys take five times the server's memory, and more than that with its file."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        ring = libc.syscall(SYS_IO_URING_SETUP, 1, ctypes.create_string_buffer(120))
        if ring < 0 or tuple(map(int, os.uname().release.split(".")[:2])) < (5, 19):
            print("skipped: the store needs io_uring, and Linux 5.19")
            sys.exit(SKIPPED)
        self.name = self.folder.name
        tools = self.build / "bin"
        server = Program("server", [tools / "kvstore-server", self.name, 8, 24, self.folder])
        self.clients = [
            Program(f"client {n}", [tools / "soak-kvstore-client", self.name, n], count_items)
            for n in range(4)
        ]
        self.programs = [server, *self.clients]
        self.spared = [[server, self.clients[0]], [self.clients[1]]]

    def finish(self):
        self.expect_empty(self.clients, self.name)


class Camera(Soak):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.pool = self.folder / "frames"
        # The checksum of the first N pixels of a frame that was taken at time 0.
        pixels = itertools.islice(itertools.cycle(range(251)), 640 * 480 + 251)
        self.sums = list(itertools.accumulate(pixels, lambda a, b: (a * 31 + b) % 2**32, initial=0))
        self.seen = collections.defaultdict(set)
        self.camera = Program("camera", [self.build / "bin/camera", self.pool], self.count_shot)
        display, record = self.worker("display", 0), self.worker("record", 0)
        detectors = [self.worker("detect", 20), self.worker("detect", 20)]
        self.programs = [self.camera, display, record, *detectors]
        self.spared = [[self.camera], [record, detectors[0]]]

    def count_shot(self, line):
        counts[f"frames {line.split()[1]}"] += 1

    def worker(self, channel, milliseconds):
        def check(line):
            taken, width, height, checksum = map(int, line.replace("x", "").split())
            first, size = taken % 251, width * height
            expected = self.sums[first + size] - self.sums[first] * pow(31, size, 2**32)
            require((width, height) == (64 + taken % 577, 48 + taken % 433), "a header is wrong")
            require(checksum == expected % 2**32, f"{channel} got wrong bytes in frame {taken}")
            require(taken not in self.seen[channel], f"{channel} got frame {taken} twice")
            self.seen[channel].add(taken)
            counts["items checked"] += 1

        command = [self.build / "bin/camera-worker", self.pool, channel, milliseconds]
        return Program(channel, command, check)

    def finish(self):
        self.expect_empty([self.camera], self.pool)


class Training(Soak):
    """The loop is spared, and its children are killed."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        os.environ.setdefault("PYTHONPATH", str(self.build / "python"))
        os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
        command = [sys.executable, "-B", "-m", "pinyard", Path(__file__).with_name("training.py")]
        self.programs = [Program("training", command, count_items)]
        self.spared = [self.programs]

    def finish(self):
        pools = pools_of(self.programs[0].process.pid)
        require(sum(pools.values()) >= 256, "the batches did not pass through a pool")


def main():
    soaks = {kind.__name__.lower(): kind for kind in (KvStore, Camera, Training)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("soak", choices=soaks)
    parser.add_argument("seconds", type=float)
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[2] / "build/default")
    parser.add_argument("--cap", type=int, default=2048, help="MiB for all the processes (2048)")
    options = parser.parse_args()
    if not Path("/proc/thread-self/children").exists():
        print("skipped: this kernel does not list the children of a process")
        sys.exit(SKIPPED)
    with tempfile.TemporaryDirectory(prefix="pinyard-soak-") as folder:
        soak = soaks[options.soak](options.build.resolve(), Path(folder), options.cap * MiB)
        try:
            flat = soak.run(options.seconds)
        finally:
            for program in soak.programs:
                if program.process:
                    program.signal_all(signal.SIGKILL)
            print(f"{options.soak}:", ", ".join(f"{counts[key]} {key}" for key in sorted(counts)))
    require(counts["items checked"] > 0, "nothing was checked")
    require(flat, "usage grows")


if __name__ == "__main__":
    main()
