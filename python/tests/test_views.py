"""What is copied of a storage, against a model in which each element has its own number."""

import random

import numpy as np

from pinyard._views import View, pack


def elements(table, view, place=None):
    offset, strides = place or (view.offset, view.strides)
    return np.ndarray(view.shape, table.dtype, table, 4 * offset, [4 * step for step in strides])


def choose_view(chance, table):
    def choose_slice(size):
        start = chance.randrange(size) if chance.random() < 0.5 else 0
        length = chance.choice([0, *[1, 2, 5, size] * 9])
        return slice(start, start + length, chance.choice([1, 1, 3]))

    array = table[tuple(map(choose_slice, table.shape))].transpose(chance.sample(range(3), 3))
    if chance.random() < 0.2:
        array = np.broadcast_to(array, (2, *array.shape))
    offset = int(array.flat[0]) if array.size else 0
    return View(offset, array.shape, tuple(step // 4 for step in array.strides), 4)


def test_views_keep_their_values_and_share_the_same_elements():
    table = np.arange(40 * 50 * 60, dtype="u4").reshape(40, 50, 60)
    for seed in range(1500):
        chance = random.Random(seed)
        views = list({choose_view(chance, table) for _ in range(chance.randint(1, 6))})
        pieces, places = pack(memoryview(table).cast("B"), views)
        copy = np.frombuffer(b"".join(bytes(piece) for piece in pieces), "u4")
        positions = np.arange(len(copy), dtype="u4")
        numbers, places_taken = [], []
        for view in [view for view in views if 0 not in view.shape]:
            numbers.append(elements(table, view).ravel())
            assert np.array_equal(elements(copy, view, places.get(view)).ravel(), numbers[-1]), seed
            places_taken.append(elements(positions, view, places.get(view)).ravel())
        if len(numbers) > 1:  # no element has two places
            counts = [np.bincount(np.concatenate(each)) for each in (numbers, places_taken)]
            assert np.count_nonzero(counts[0]) == np.count_nonzero(counts[1]), seed
