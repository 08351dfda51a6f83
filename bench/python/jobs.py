"""Ordinary programs, which know nothing of pinyard: jobs.py NAME prints the seconds of one job.

Each has two workers, and checks its results.
"""

import concurrent.futures
import contextlib
import functools
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

MiB = 1 << 20
WORKERS = 2
SMALL = {"step": 1, "loss": 0.25, "name": "train"}

Map = Callable[[Callable[[Any], Any], list[Any]], Any]


def timed(job: Callable[[], object], warm: bool = True, seconds: float = 1) -> float:
    """The mean of the runs that fill the seconds, after a second of runs that are not timed."""
    for least in (1, seconds) if warm else (0,):
        start, runs = time.perf_counter(), 0
        while not runs or time.perf_counter() - start < least:
            job()
            runs += 1
    return (time.perf_counter() - start) / runs


@contextlib.contextmanager
def pool() -> Iterator[Map]:
    with multiprocessing.Pool(WORKERS) as workers:
        yield workers.map


@contextlib.contextmanager
def pool_one_by_one() -> Iterator[Map]:
    with multiprocessing.Pool(WORKERS) as workers:
        yield functools.partial(workers.map, chunksize=1)


@contextlib.contextmanager
def executor() -> Iterator[Map]:
    with concurrent.futures.ProcessPoolExecutor(WORKERS) as workers:
        yield lambda function, items: list(workers.map(function, items))


@contextlib.contextmanager
def parallel() -> Iterator[Map]:
    from joblib import Parallel, delayed

    yield lambda function, items: Parallel(WORKERS)(delayed(function)(item) for item in items)


def same(item: Any) -> Any:
    return item


def map_large(workers: Any, first: bool = False, as_bytes: bool = False) -> float:
    """16 items of 8 MiB. The `first` map includes the start and the end of its workers."""
    arrays = [np.full(MiB, number, np.int64) for number in range(16)]
    items: Any = [array.tobytes() for array in arrays] if as_bytes else arrays
    del arrays
    results: list[Any] = []

    def job(apply: Map) -> None:
        results.clear()
        results.extend(apply(same, items))

    def whole() -> None:
        with workers() as apply:
            job(apply)

    if workers is parallel:
        import joblib  # noqa: F401  # not a part of the first map
    if first:
        seconds = timed(whole, warm=False)
    else:
        with workers() as apply:
            seconds = timed(lambda: job(apply))
    for number, result in zip(range(16), results, strict=True):
        assert (np.frombuffer(result, np.int64) == number).all()
    return seconds


def map_small(workers: Any) -> float:
    items = [SMALL | {"step": step} for step in range(500)]

    def job() -> None:
        assert apply(same, items) == items

    with workers() as apply:
        return timed(job)


def blur(frame: Any) -> Any:
    from scipy import ndimage

    return ndimage.gaussian_filter(frame, 1)


def map_blur() -> float:
    """8 grey frames of 1080p."""
    frames = list(np.random.default_rng(0).random((8, 1080, 1920), np.float32))
    expected = blur(frames[-1])

    def job() -> None:
        assert (apply(blur, frames)[-1] == expected).all()

    with pool() as apply:
        return timed(job)


def camera() -> Any:
    import gymnasium

    class Camera(gymnasium.Env):  # type: ignore[misc]
        observation_space = gymnasium.spaces.Box(0, 255, (720, 1280, 3), np.uint8)
        action_space = gymnasium.spaces.Discrete(256)

        def reset(self, **options: Any) -> Any:
            return self.step(0)[0], {}

        def step(self, action: int) -> Any:
            return np.full((720, 1280, 3), action, np.uint8), 0.0, False, False, {}

    return Camera()


def step_environments() -> float:
    import gymnasium

    def job() -> None:
        assert environments.step(np.full(WORKERS, 7))[0][-1, -1, -1, -1] == 7

    environments = gymnasium.vector.AsyncVectorEnv([camera] * WORKERS, shared_memory=False)
    with contextlib.closing(environments):
        environments.reset()
        return timed(job)


def cross_validate() -> float:
    from sklearn import datasets, linear_model, model_selection

    samples, labels = datasets.make_classification(20_000, 50, random_state=0)

    def job() -> None:
        model = linear_model.LogisticRegression()
        assert model_selection.cross_val_score(model, samples, labels, n_jobs=WORKERS).min() > 0.7

    return timed(job, seconds=4)  # joblib sleeps for 0.1 s in some runs, and not in others


def produce(send: Callable[[object], None]) -> None:
    while True:
        send(SMALL)


def stream_small(kind: str) -> float:
    """1,000 messages from another process."""
    through: Any = getattr(multiprocessing, kind)(*[1000] if kind in BOUNDED else [])
    send, receive = (
        (through[1].send, through[0].recv) if kind == "Pipe" else (through.put, through.get)
    )

    def job() -> None:
        for _ in range(1000):
            assert receive() == SMALL

    producer = multiprocessing.Process(target=produce, args=(send,))
    producer.start()
    try:
        return timed(job)
    finally:
        producer.kill()


BOUNDED = "Queue", "JoinableQueue"
JOBS: dict[str, Callable[[], float]] = {
    "pool_8M": lambda: map_large(pool),
    "pool_bytes_8M": lambda: map_large(pool, as_bytes=True),
    "executor_8M": lambda: map_large(executor),
    "joblib_8M": lambda: map_large(parallel),
    "first_pool_8M": lambda: map_large(pool, first=True),
    "first_executor_8M": lambda: map_large(executor, first=True),
    "first_joblib_8M": lambda: map_large(parallel, first=True),
    "blur": map_blur,
    "gymnasium": step_environments,
    "cross_val_score": cross_validate,
    "small_pool": lambda: map_small(pool_one_by_one),
    "small_executor": lambda: map_small(executor),
    "small_joblib": lambda: map_small(parallel),
    **{
        f"small_{kind}": functools.partial(stream_small, kind)
        for kind in (*BOUNDED, "SimpleQueue", "Pipe")
    },
}

if __name__ == "__main__":
    print(JOBS[sys.argv[1]]())
