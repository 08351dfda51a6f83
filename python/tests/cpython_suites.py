"""Runs CPython's own tests of multiprocessing and concurrent.futures under `python -m pinyard`.

    cpython_suites.py [--all]

They run with the usual threshold and with one of a byte. Without --all only those run that send
messages and fit CI's time. A test counts as failed if it fails twice more by itself, since many
assert on times, and passes without pinyard. The status is 77 if this Python lacks the tests.
"""

import concurrent.futures
import importlib.util
import re
import subprocess
import sys
import tempfile
from xml.etree import ElementTree

FORK, SPAWN, FORKSERVER = (f"test_multiprocessing_{way}" for way in ("fork", "spawn", "forkserver"))
FUTURES = "test_concurrent_futures"
USUAL, ONE_BYTE = ["-m", "pinyard", "--stats"], ["-m", "pinyard", "--stats", "--threshold=1"]

PIPES = ["WithProcessesTestConnection", "WithProcessesTestQueue", "TestSimpleQueue"]
PIPES += ["WithProcessesTestPoll", "WithProcessesTestPicklingConnections", "TestIgnoreEINTR"]
POOLS = ["WithProcessesTestPool*"]

# The interpreter's options, a suite, and patterns for its tests. They mostly sleep.
IN_CI = [
    (ONE_BYTE, FORK, ["WithProcesses*", "Test*"]),
    (ONE_BYTE, FUTURES, ["ProcessPoolFork[PEI]*"]),
    (ONE_BYTE, SPAWN, PIPES),
    (ONE_BYTE, FORKSERVER, PIPES),
    (USUAL, FORK, PIPES + POOLS),
]
ALL = [
    (options, suite, ["*"])
    for suite in (SPAWN, FUTURES, FORKSERVER, FORK, "test_multiprocessing_main_handling")
    for options in (USUAL, ONE_BYTE)
]


def run(options, suite, patterns):
    """The tests that ran, those that failed, and all that was printed."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *options, "-m", "test", "-v", "--timeout=1500", suite]
        command += ["--junit-xml", f"{folder}/report", *[f"--match={text}" for text in patterns]]
        ended = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, cwd=folder
        )
        try:
            cases = list(ElementTree.parse(f"{folder}/report").iter("testcase"))
        except OSError:
            sys.exit(f"{ended.stdout}\n{suite} did not end")
    failed = [c.get("name") for c in cases if {"error", "failure"} & {part.tag for part in c}]
    if not cases or (ended.returncode != 0 and not failed):
        sys.exit(f"{ended.stdout}\n{suite} failed outside its tests")
    return len(cases), failed, ended.stdout


def run_and_report(options, suite, patterns):
    """The tests that failed, and the bytes that went through the pool."""
    count, failed, output = run(options, suite, patterns)
    by_pool = int(re.search(r"pinyard: (\d+) bytes", output)[1])
    summary = f"{count} tests, {by_pool} bytes by pool, failed: {failed}"
    print(f"{suite} {options[3:]}: {summary}", flush=True)
    return failed, by_pool


def is_our_fault(options, suite, test):
    for _ in range(2):
        _, failed, output = run(options, suite, [test])
        if not failed:
            return False
    print(output)
    return not run([], suite, [test])[1]


def main():
    if importlib.util.find_spec(f"test.{FORK}") is None:
        print("this Python lacks its tests, which Debian has in libpython3-testsuite")
        return 77
    parts = ALL if sys.argv[1:] == ["--all"] else IN_CI
    with concurrent.futures.ThreadPoolExecutor(6) as threads:
        results = list(threads.map(lambda part: run_and_report(*part), parts))
    faults = []
    for (options, suite, _), (failed, by_pool) in zip(parts, results, strict=True):
        faults += [test for test in failed if is_our_fault(options, suite, test)]
        if options is ONE_BYTE and by_pool == 0 and "main_handling" not in suite:
            faults.append(f"{suite}, which did not use the pool")
    print("Fail only under pinyard:", ", ".join(faults) or "none")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
