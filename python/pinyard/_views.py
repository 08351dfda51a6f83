"""Chooses what to copy of a storage, for the views of it that one message has.

The copy is one storage again, in which views overlap as they did. Offsets and strides stay as they
are, unless that would take much more than the views' own bytes, as for rows of a data set.
"""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_ALIGNMENT = 64
_PLAIN = {1: "u1", 2: "u2", 4: "u4", 8: "u8", 16: "c16"}


class View(NamedTuple):
    """In elements, as PyTorch counts. No stride is negative."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    item_size: int

    def begin(self) -> int:
        return self.offset * self.item_size

    def end(self) -> int:
        if 0 in self.shape:
            return 0
        reach = sum([(n - 1) * step for n, step in zip(self.shape, self.strides, strict=True)])
        return (self.offset + reach + 1) * self.item_size

    def own_bytes(self) -> int:
        sizes = [n for n, step in zip(self.shape, self.strides, strict=True) if step or not n]
        # Sliding windows have each element several times.
        return max(min(math.prod(sizes) * self.item_size, self.end() - self.begin()), 0)

    def array(self, memory: Any) -> Any:
        """With one element along each axis that is broadcast."""
        shape = [n if step else 1 for n, step in zip(self.shape, self.strides, strict=True)]
        strides = [step * self.item_size for step in self.strides]
        return np.ndarray(shape, _PLAIN[self.item_size], memory, self.begin(), strides)


Place = tuple[int, tuple[int, ...]]  # an offset and strides
Copy = Callable[[memoryview, list[View]], tuple[Any, list[Place]]]


def is_most_of(size: int, own_bytes: int) -> bool:
    """Whether views with so many bytes of their own take all of a storage of that size along."""
    return size <= 2 * own_bytes + 4096


def pack(memory: memoryview, views: list[View]) -> tuple[list[Any], dict[View, Place]]:
    """The pieces of the new storage, and the places of the views that have moved."""
    if is_most_of(len(memory), sum([view.own_bytes() for view in views])):
        return [memory], {}
    places: dict[View, Place] = {view: (0, view.strides) for view in views if 0 in view.shape}
    pieces: list[Any] = []
    size = 0
    for copy, group in _groups(memory, [view for view in views if view not in places]):
        piece, placed = copy(memory, group)
        for view, (offset, strides) in zip(group, placed, strict=True):
            places[view] = size // view.item_size + offset, strides
        pieces += [piece, bytes(-piece.nbytes % _ALIGNMENT)]
        size += piece.nbytes + len(pieces[-1])
    return pieces[:-1], places


def _span(views: list[View]) -> tuple[int, int]:
    return min([view.begin() for view in views]), max([view.end() for view in views])


def _fill(views: list[View], factor: int, least: int) -> bool:
    """Whether they span at most `factor` times their own bytes, or no more than `least`."""
    begin, end = _span(views)
    return end - begin <= max(factor * sum([view.own_bytes() for view in views]), least)


def _groups(memory: memoryview, views: list[View]) -> list[tuple[Copy, list[View]]]:
    """Sets of views that share no element with other sets, and how to copy each."""
    if not views:
        return []
    if _fill(views, 2, 64 << 10):
        return [(_copy_span, views)]
    groups: list[tuple[Copy, list[View]]] = []
    for run in _interleaved(views):
        if _fill(run, 16, 256 << 10):
            groups.append((_copy_span, run))
        else:
            for group in _overlapping(memory, run):
                groups.append((_copy_elements if len(group) == 1 else _copy_columns, group))
    return groups


def _interleaved(views: list[View]) -> list[list[View]]:
    """Sets whose spans do not touch those of other sets."""
    runs: list[list[View]] = []
    end = 0
    for view in sorted(views, key=View.begin):
        if view.begin() >= end:
            runs.append([])
        runs[-1].append(view)
        end = max(end, view.end())
    return runs


def _overlapping(memory: memoryview, views: list[View]) -> list[list[View]]:
    """Sets that share no element with other sets."""
    # Columns of one table differ in this remainder, which spares comparing each pair of them.
    same_size = len({view.item_size for view in views}) == 1
    period = math.gcd(*[step for view in views for step in view.strides]) if same_size else 1
    candidates = collections.defaultdict(list)
    for view in views:
        candidates[view.offset % max(period, 1)].append(view)
    arrays = {view: view.array(memory) for view in views}
    groups = {view: [view] for view in views}
    for alike in candidates.values():
        for one, other in itertools.combinations(alike, 2):
            if groups[one] is not groups[other] and _share_memory(arrays[one], arrays[other]):
                merged = groups[one] + groups[other]
                groups.update(dict.fromkeys(merged, merged))
    return list({id(group): group for group in groups.values()}.values())


def _share_memory(one: Any, other: Any) -> bool:
    try:
        return bool(np.shares_memory(one, other, 10_000))
    except RuntimeError:  # too hard to tell
        return True


def _copy_span(memory: memoryview, views: list[View]) -> tuple[Any, list[Place]]:
    """With all that lies between their elements."""
    begin, end = _span(views)
    begin -= begin % max([view.item_size for view in views])
    places = [((view.begin() - begin) // view.item_size, view.strides) for view in views]
    return memory[begin:end], places


def _copy_elements(memory: memoryview, views: list[View]) -> tuple[Any, list[Place]]:
    """One view with no gaps. Its axes keep their order in memory, and so its memory format."""
    (view,) = views
    order = sorted(range(len(view.shape)), key=lambda axis: -view.strides[axis])
    strides, step = [0] * len(order), 1
    for axis in reversed(order):
        if view.strides[axis]:
            strides[axis], step = step, step * view.shape[axis]
    return view.array(memory).transpose(order).copy(), [(0, tuple(strides))]


def _copy_columns(memory: memoryview, views: list[View]) -> tuple[Any, list[Place]]:
    """Takes the storage for a table, and copies the rectangle that the views lie in."""
    widths = {step for view in views for step in view.strides if step > 1}
    boxes = [box for width in widths if (box := _rectangle(views, width))]
    if not boxes or len({view.item_size for view in views}) > 1:
        return _copy_span(memory, views)
    box = min(boxes, key=View.own_bytes)
    width, columns = box.strides[0], box.shape[1]

    def narrowed(distance: int) -> int:
        return distance // width * columns + distance % width

    places = [(narrowed(v.offset - box.offset), tuple(map(narrowed, v.strides))) for v in views]
    copy = np.zeros(box.shape, _PLAIN[box.item_size])
    for view, place in zip(views, places, strict=True):
        view._replace(offset=place[0], strides=place[1]).array(copy)[...] = view.array(memory)
    return copy, places


def _rectangle(views: list[View], width: int) -> View | None:
    """None if a view runs over the end of a row of that width."""
    top, left = min([v.offset // width for v in views]), min([v.offset % width for v in views])
    within_row = [
        view._replace(offset=view.offset % width, strides=tuple(s % width for s in view.strides))
        for view in views
    ]
    right = max([view.end() // view.item_size for view in within_row])
    bottom = max([(view.end() // view.item_size - 1) // width for view in views]) + 1
    if right > width:
        return None
    return View(top * width + left, (bottom - top, right - left), (width, 1), views[0].item_size)
