"""One round of one case, for bench_compare: contender.py pinyard|standard --benchmark_...

It takes Google Benchmark's options, and writes its report. Two workers produce, and the consumer
reads every byte. The time is that of one batch or item.
"""

import argparse
import functools
import itertools
import json
import multiprocessing
import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import pinyard

MiB = 1 << 20
WORKERS = 2
BATCH = 16
LEAST_SECONDS = 0.5  # processes that share cores need longer than a loop does to show their mean


def read(array: Any) -> int:
    if array.reshape(-1).view(np.uint64).max() != 0x0707070707070707:
        raise ValueError("the data arrived damaged")
    return len(array)


def time_each(steps: Iterator[object], warm_up: int, seconds: float) -> float:
    for _ in range(warm_up):
        next(steps)
    start = time.perf_counter()
    for count in itertools.count(1):
        next(steps)
        if count % warm_up == 0 and (elapsed := time.perf_counter() - start) >= seconds:
            return elapsed / count
    raise AssertionError


class Images:
    def __init__(self, image: Any, length: int, decoding: float) -> None:
        self.image, self.length, self.decoding = image, length, decoding

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> dict[str, Any]:
        if self.decoding:
            end = time.thread_time() + self.decoding
            while time.thread_time() < end:
                pass
        return {"image": self.image, "label": index}


def loader(ours: bool, seconds: float, size: int, decoding: float = 0, epoch: int = 0) -> float:
    """With `epoch`, new workers start after so many batches."""
    import torch

    from pinyard.torch import DataLoader

    image = torch.full((4, 128, size // BATCH // 512), 7, dtype=torch.uint8)
    kind = DataLoader if ours else torch.utils.data.DataLoader
    batches = kind(Images(image, BATCH * (epoch or 10**7), decoding), BATCH, num_workers=WORKERS)
    steps = (read(batch["image"].numpy()) for _ in itertools.count() for batch in batches)
    return time_each(steps, epoch or 16, seconds)


def produce(queue: Any, item: object) -> None:
    while True:
        queue.put(item)


def queue(ours: bool, seconds: float, size: int) -> float:
    """A size of 0 stands for a small object."""
    item = np.full(size, 7, np.uint8) if size else {"step": 1, "loss": 0.25, "name": "train"}
    maxsize = 8 if size else 1000
    through: Any = pinyard.Queue[Any](maxsize) if ours else multiprocessing.Queue(maxsize)
    workers = [
        multiprocessing.Process(target=produce, args=(through, item)) for _ in range(WORKERS)
    ]
    for worker in workers:
        worker.start()
    use: Callable[[Any], object] = read if size else len
    try:
        return time_each((use(through.get()) for _ in itertools.count()), 2 * maxsize, seconds)
    finally:
        for worker in workers:
            worker.kill()


CASES: dict[str, Callable[[bool, float], float]] = {"queue_small": functools.partial(queue, size=0)}
for mib in 1, 16:
    CASES[f"queue_{mib}M"] = functools.partial(queue, size=mib * MiB)
    CASES[f"loader_{mib}M"] = functools.partial(loader, size=mib * MiB)
    CASES[f"decoding_{mib}M"] = functools.partial(loader, size=mib * MiB, decoding=0.001)
    CASES[f"epochs_{mib}M"] = functools.partial(loader, size=mib * MiB, epoch=32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contender", choices=["pinyard", "standard"])
    parser.add_argument("--benchmark_filter", required=True)
    parser.add_argument("--benchmark_min_time", type=float, default=0)
    parser.add_argument("--benchmark_out", type=Path, required=True)
    options = parser.parse_args()
    names = [name for name in CASES if re.search(options.benchmark_filter, name)]
    if not names:
        sys.exit("Failed to match any benchmarks")
    multiprocessing.set_start_method("fork")
    seconds = max(options.benchmark_min_time, LEAST_SECONDS)
    each = CASES[names[0]](options.contender == "pinyard", seconds)
    report = {"benchmarks": [{"real_time": each, "time_unit": "s"}]}
    options.benchmark_out.write_text(json.dumps(report))


if __name__ == "__main__":
    main()
