"""One round of one case, for bench_compare: contender.py pinyard|standard --benchmark_...

It takes Google Benchmark's options, and writes its report. Two workers produce, and the consumer
reads every byte. PyTorch is imported in each case. The time is that of one batch or item.
"""

import argparse
import dataclasses
import datetime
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
import torch

import pinyard
from pinyard.torch import DataLoader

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
    image = torch.full((4, 128, size // BATCH // 512), 7, dtype=torch.uint8)
    kind = DataLoader if ours else torch.utils.data.DataLoader
    batches = kind(Images(image, BATCH * (epoch or 10**7), decoding), BATCH, num_workers=WORKERS)
    steps = (read(batch["image"].numpy()) for _ in itertools.count() for batch in batches)
    return time_each(steps, epoch or 16, seconds)


@dataclasses.dataclass
class Span:
    start: int
    end: int
    label: str


class Repeated:
    def __init__(self, make: Callable[[int], object]) -> None:
        self.samples = [make(index) for index in range(256)]

    def __len__(self) -> int:
        return 10**7

    def __getitem__(self, index: int) -> object:
        return self.samples[index % 256]


def loader_of_lists(ours: bool, seconds: float, make: Callable[[int], object]) -> float:
    kind = DataLoader if ours else torch.utils.data.DataLoader
    batches = kind(Repeated(make), 64, collate_fn=list, num_workers=WORKERS)
    return time_each(map(len, batches), 16, seconds)


def produce(queue: Any, item: object) -> None:
    while True:
        queue.put(item)


def queue(ours: bool, seconds: float, make: Callable[[], object], maxsize: int) -> float:
    item = make()
    through: Any = pinyard.Queue[Any](maxsize) if ours else multiprocessing.Queue(maxsize)
    workers = [
        multiprocessing.Process(target=produce, args=(through, item)) for _ in range(WORKERS)
    ]
    for worker in workers:
        worker.start()
    use: Callable[[Any], object] = read if isinstance(item, np.ndarray) else id
    try:
        return time_each((use(through.get()) for _ in itertools.count()), 2 * maxsize, seconds)
    finally:
        for worker in workers:
            worker.kill()


def making_a_queue(ours: bool, seconds: float) -> float:
    kind: Any = pinyard.Queue if ours else multiprocessing.Queue
    return time_each((kind().close() for _ in itertools.count()), 100, seconds)


DAY = datetime.datetime(2030, 1, 1)
SMALL_ITEMS: dict[str, tuple[Callable[[], object], int]] = {
    "int": (lambda: 123_456, 1000),
    "dict": (lambda: {"step": 1, "loss": 0.25, "name": "train"}, 1000),
    "records": (lambda: [Span(n, n + 3, "name") for n in range(1000)], 16),
    "datetimes": (lambda: [DAY + datetime.timedelta(n) for n in range(1000)], 16),
    "arrays": (lambda: tuple(np.ones(16, np.float32) for _ in range(8)), 100),
}
SAMPLES: dict[str, Callable[[int], object]] = {
    "objects": lambda n: {"id": n, "spans": [Span(n, n + k, "name") for k in range(8)]},
    "ragged": lambda n: np.ones(10 + n * 37 % 500, np.float32),
}

CASES: dict[str, Callable[[bool, float], float]] = {"making_a_queue": making_a_queue}
for name, (make_item, most) in SMALL_ITEMS.items():
    CASES[f"queue_{name}"] = functools.partial(queue, make=make_item, maxsize=most)
for name, make_sample in SAMPLES.items():
    CASES[f"loader_{name}"] = functools.partial(loader_of_lists, make=make_sample)
for mib in 1, 16:
    make_item = functools.partial(np.full, mib * MiB, 7, np.uint8)
    CASES[f"queue_{mib}M"] = functools.partial(queue, make=make_item, maxsize=8)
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
