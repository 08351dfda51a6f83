"""One round of one of jobs.py, for bench_compare: run_job.py pinyard|standard --benchmark_...

With JOB_MEMORY=1 in the environment it also reports the job's peak memory, which slows the job.
"""

import argparse
import contextlib
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from jobs import JOBS

STARTS = {"start": "pass", "start_multiprocessing": "import multiprocessing as m; m.Queue()"}


def kibibytes(file: str, field: str) -> int:
    with contextlib.suppress(OSError):
        if found := re.search(rf"^{field}: +(\d+)", Path(file).read_text(), re.MULTILINE):
            return int(found[1])
    return 0


def tree_of(pid: str) -> list[str]:
    tree = [pid]
    with contextlib.suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            tree += [found for child in children.read_text().split() for found in tree_of(child)]
    return tree


def peak_mebibytes(job: "subprocess.Popen[str]", shared_before: int) -> float:
    """Its processes' private memory, and the growth of the machine's shared memory."""
    peak = 0
    while job.poll() is None:
        files = [f"/proc/{pid}/smaps_rollup" for pid in tree_of(str(job.pid))]
        private = sum(kibibytes(file, "Pss_Anon") for file in files)
        peak = max(peak, private + kibibytes("/proc/meminfo", "Shmem") - shared_before)
        time.sleep(0.002)
    return peak / 1024


def time_start(python: list[str], code: str) -> dict[str, float]:
    start = time.perf_counter()
    for _ in range(10):
        subprocess.run([*python, "-c", code], check=True)
    return {"real_time": (time.perf_counter() - start) / 10}


def time_job(python: list[str], name: str) -> dict[str, float]:
    command = [*python, str(Path(__file__).with_name("jobs.py")), name]
    shared, result = kibibytes("/proc/meminfo", "Shmem"), {}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as job:
        if os.getenv("JOB_MEMORY"):
            result["peak_MiB"] = peak_mebibytes(job, shared)
        seconds, errors = job.communicate()
    if job.returncode != 0:
        sys.exit("Failed to match any benchmarks" if lacks_a_library(errors) else errors)
    return result | {"real_time": float(seconds)}


def lacks_a_library(errors: str) -> bool:
    return bool(re.search("No module named '(gymnasium|joblib|scipy|sklearn)'", errors))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contender", choices=["pinyard", "standard"])
    parser.add_argument("--benchmark_filter", required=True)
    parser.add_argument("--benchmark_min_time", help="ignored")
    parser.add_argument("--benchmark_out", type=Path, required=True)
    options = parser.parse_args()
    names = [name for name in (*JOBS, *STARTS) if re.search(options.benchmark_filter, name)]
    if not names:
        sys.exit("Failed to match any benchmarks")
    python = [sys.executable, *(["-m", "pinyard"] if options.contender == "pinyard" else [])]
    name = names[0]
    result = time_start(python, STARTS[name]) if name in STARTS else time_job(python, name)
    options.benchmark_out.write_text(json.dumps({"benchmarks": [{**result, "time_unit": "s"}]}))


if __name__ == "__main__":
    main()
