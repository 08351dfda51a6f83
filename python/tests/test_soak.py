"""Queues and loaders work on while their processes are killed, with every byte checked.

SOAK_SECONDS=600 makes it a long run.
"""

import gc
import os
import random
import time
from pathlib import Path

import numpy as np
import pytest

import pinyard
from datasets import Samples, image
from pinyard.torch import DataLoader
from support import PATIENCE, MiB, descriptors, resident, running, used

SECONDS = float(os.environ.get("SOAK_SECONDS", "3"))


def produce(through, seed):
    chance = random.Random(seed)
    while True:
        size, value = chance.randrange(1, MiB >> chance.randrange(10)), chance.randrange(256)
        array = through.pool.empty(size, "u1") if chance.random() < 0.5 else np.empty(size, "u1")
        array[:] = value
        through.put((value, array))


def forward(source, sink):
    while True:
        sink.put(source.get())


def pass_arrays(first, second, chance):
    """Returns a few arrays whose producer and forwarder have been killed since."""
    with (
        running(produce, first, chance.random()) as producer,
        running(forward, first, second) as forwarder,
    ):
        kept = [second.get(timeout=PATIENCE) for _ in range(chance.randrange(1, 100))][-8:]
        producer.kill()
        forwarder.kill()
    for queue in (first, second):
        kept += [queue.get() for _ in range(queue.qsize())]
    return kept


def load_batches(loader, chance):
    """Returns samples of an epoch that it left early."""
    kept = []
    for number, batch in zip(range(chance.randrange(1, 20)), loader, strict=False):
        kept += [(4 * number + row, sample.numpy()) for row, sample in enumerate(batch)]
    return kept


def gauges():
    gc.collect()
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return {
        "private bytes": int(status["RssAnon"].split()[0]) << 10,
        "pool bytes": resident(),
        "descriptors": descriptors(),
        "mappings": Path("/proc/self/maps").read_text().count("\n"),
        "threads": int(status["Threads"]),
    }


@pytest.mark.timeout(SECONDS + 150)
def test_bytes_stay_right_and_usage_stays_flat():
    chance, pool = random.Random(1), pinyard.Pool(128 * MiB)
    first, second = pinyard.Queue(8, pool=pool), pinyard.Queue(8, pool=pool)
    loader = DataLoader(Samples(200, image), batch_size=4, num_workers=2)
    samples, kept, end = [], [], time.monotonic() + SECONDS
    while len(samples) < 6 or time.monotonic() < end:
        # Those of the round before must have outlived this round's use of the same memory.
        earlier, kept = kept, pass_arrays(first, second, chance) + load_batches(loader, chance)
        assert all((array == value).all() for value, array in earlier + kept)
        pool.reclaim()
        pool.trim()
        samples.append(gauges())

    earlier = kept = None
    slack = {"private bytes": 8 * MiB, "pool bytes": 8 * MiB, "mappings": 16}
    third = len(samples) // 3
    assert used(pool) == 0
    print(len(samples), "rounds")
    for name in samples[0]:
        early = max(sample[name] for sample in samples[:third])
        late = min(sample[name] for sample in samples[-third:])
        print(f"{name}: at most {early} in the first third, at least {late} in the last")
        assert late <= early + slack.get(name, 0), name
