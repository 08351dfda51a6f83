"""Runs programs with and without `python -m pinyard`."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

from support import PATIENCE

PRELUDE = f"""
import multiprocessing, os, signal, sys, threading, time, warnings
sys.path.append({str(Path(__file__).parent)!r})
warnings.filterwarnings("ignore", ".*multi-threaded, use of fork")  # the programs' own threads
PATIENCE, MiB = {PATIENCE}, 1 << 20

def same(item):
    return item
"""

WITHOUT_PINYARD = """
import sys
sys.modules["pinyard"] = None
from multiprocessing.connection import Client, Connection
"""


class Run(NamedTuple):
    output: str
    errors: str
    by_pool: int
    by_pipe: int


def write(folder, text):
    """A program whose `main()` runs only in the first process."""
    file = folder / "program.py"
    file.write_text(f"{PRELUDE}{textwrap.dedent(text)}\nif __name__ == '__main__':\n    main()\n")
    return file


def python(*arguments, **options):
    """Kills what a failed program leaves behind."""
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen([sys.executable, *map(str, arguments)], text=True, **options) as process:
        try:
            printed = process.communicate(timeout=2 * PATIENCE)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return subprocess.CompletedProcess(process.args, process.returncode, *printed)


def run(folder, text, *arguments, options=(), quiet=True):
    """Under pinyard. It must end well."""
    ended = python("-m", "pinyard", "--stats", *options, write(folder, text), *arguments)
    assert ended.returncode == 0, ended.stderr
    counts = re.search(r"pinyard: (\d+) bytes through shared memory, (\d+) .*\n", ended.stderr)
    errors = ended.stderr.replace(counts[0], "")
    assert not (quiet and errors), errors
    return Run(ended.stdout, errors, int(counts[1]), int(counts[2]))


def run_both_ways(folder, text, *arguments, options=()):
    """It must print the same without pinyard."""
    ours = run(folder, text, *arguments, options=options)
    stock = python(folder / "program.py", *arguments)
    assert stock.returncode == 0, stock.stderr
    assert ours.output == stock.stdout != ""
    return ours
