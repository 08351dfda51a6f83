"""Data sets for the loader's tests, where a spawned worker can import them."""

import collections
import os
import signal

import numpy as np
import torch

Point = collections.namedtuple("Point", "x y")


class Samples(torch.utils.data.Dataset):
    def __init__(self, length, make):
        self.length, self.make = length, make

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.make(index)


class Stream(torch.utils.data.IterableDataset):
    """Each worker has a share of another length."""

    def __iter__(self):
        worker = torch.utils.data.get_worker_info().id
        return (image(100 * worker + index) for index in range(3 + 8 * worker))


class Tagged(torch.Tensor):
    pass


def image(index, size=16 << 10):
    return torch.full((size,), index % 251, dtype=torch.uint8)


def nested(index):
    return {
        "image": image(index),
        "noise": torch.rand(3),
        "array": np.full((40, 40), index, "f4"),
        "more": [Point(index, index / 2), (f"name {index}", True, np.float32(index))],
        "nothing": torch.empty(0, 2),
    }


def fails_at_five(index):
    if index == 5:
        raise KeyError("sample five")
    return image(index)


def dies_at_five(index):
    if index == 5:
        os.kill(os.getpid(), signal.SIGKILL)
    return image(index)
