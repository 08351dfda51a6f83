"""Generated objects go through the standard classes and through ours, and must look the same.

Each is made twice from its seed, and is then mutated, forked and sent again on both sides.
DIFFERENCE_SEEDS=5000 makes it a long run.
"""

import collections
import contextlib
import dataclasses
import datetime
import gc
import multiprocessing
import os
import random
import zlib

import numpy as np
import pytest
import torch

import pinyard
from datasets import Samples, Tagged
from pinyard.torch import DataLoader
from support import PATIENCE, fork, running, succeeded

SEEDS = int(os.environ.get("DIFFERENCE_SEEDS", "80"))
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
gc.freeze()

Pair = collections.namedtuple("Pair", "left right")
PADDED = np.dtype({"names": ["a", "b"], "formats": ["u1", "<i4"], "offsets": [0, 4]})
ARRAY_TYPES = ["u1", "?", "i2", "f4", "i8", "c16", "M8[s]", "U3", "S5", "i2,u8", PADDED]
ARRAY_TYPES += [">i4", ">f8", np.dtype("f4", metadata={"unit": "m"})]
TENSOR_TYPES = [torch.uint8, torch.bool, torch.bfloat16, torch.float32, torch.complex128]
# PyTorch itself cannot pickle a subclass that has one of these.
NEW_TYPES = [getattr(torch, name, torch.int64) for name in ("uint16", "float8_e5m2")]


@dataclasses.dataclass
class Record:
    name: str
    value: object


class Freed:
    def __init__(self, tensor):
        self.tensor = tensor

    def __eq__(self, other):
        return (self.tensor.shape, self.tensor.dtype) == (other.tensor.shape, other.tensor.dtype)


class Labelled(np.ndarray):
    pass


class Weight(torch.nn.Parameter):
    pass


def make_shape(chance):
    """Of up to 40,000 elements, so that arrays lie on both sides of each threshold."""
    rank = chance.choice([0, 1, 1, 2, 2, 3, 4, 4, 5])
    side = chance.choice([3, 40_000 ** (1 / max(rank, 1))])
    return [0 if chance.random() < 0.03 else chance.randint(1, int(side)) for _ in range(rank)]


def make_index(chance, rank):
    """Views that keep a sixteenth of their span or more, so that their strides must stay."""
    steps = [chance.choice([1, 1, 2]) for _ in range(rank)]
    return (*[slice(chance.choice([0, 0, 1]), None, step) for step in steps], ...)


def make_array(chance):
    shape, dtype = make_shape(chance), np.dtype(chance.choice(ARRAY_TYPES))
    skipped = chance.choice([0, 0, 0, 1])  # which leaves it unaligned
    values = np.random.default_rng(chance.getrandbits(32)).integers(0, 2, shape)
    memory = np.zeros(values.size * dtype.itemsize + 1, "u1")
    array = np.ndarray(shape, dtype, memory, skipped, order=chance.choice("CF"))
    array[...] = values.astype(dtype)
    changes = [
        lambda: array,
        lambda: array[make_index(chance, array.ndim)],
        lambda: array.transpose(chance.sample(range(array.ndim), array.ndim)),
        lambda: array[(slice(None, None, -1),) * array.ndim + (...,)],
        lambda: np.broadcast_to(array, (2, *shape)),
        lambda: np.broadcast_to(array, shape),  # read-only
        lambda: array.view(Labelled),
        lambda: np.ma.array(values, mask=values == 1),
        lambda: np.array([{"a": 1}, None, "b"]),
    ]
    return chance.choice(changes)()


def make_tensors(chance):
    """Views of one storage."""
    shape, dtype = make_shape(chance), chance.choice(TENSOR_TYPES + NEW_TYPES)
    generator = torch.Generator().manual_seed(chance.getrandbits(32))
    whole = torch.randint(0, 2, shape, generator=generator).to(dtype)
    if len(shape) > 3 and chance.random() < 0.5:
        last = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
        whole = whole.contiguous(memory_format=last)
    elif dtype in TENSOR_TYPES and chance.random() < 0.2:  # far rows of a data set
        table = torch.zeros(400_000, dtype=dtype)
        start = chance.randrange(1, 1000)
        last = table[-start:].as_subclass(Tagged)
        last.note = start
        return [table[start : 2 * start], last, table[start:][:9]]
    if chance.random() < 0.3:
        whole.share_memory_()

    def tagged():
        tensor = whole[make_index(chance, len(shape))].as_subclass(Tagged)
        tensor.note = make_array(chance)
        return tensor

    changes = [
        lambda: whole,
        lambda: whole[make_index(chance, len(shape))],
        lambda: whole.permute(chance.sample(range(len(shape)), len(shape))),
        lambda: whole.expand(2, *shape),
        lambda: whole.detach().requires_grad_(dtype.is_floating_point),
        lambda: torch.nn.Parameter(whole, requires_grad=dtype.is_floating_point),
        lambda: Weight(whole, requires_grad=False),
        lambda: whole.reshape(-1).view(torch.uint8)[1:],
        *[tagged] * (dtype in TENSOR_TYPES),
    ]
    return [chance.choice(changes)() for _ in range(chance.randint(1, 3))]


def make_freed(chance):
    """As sharded training leaves a parameter. Its values cannot be read."""
    tensor = torch.ones(make_shape(chance))
    storage_of(tensor).resize_(0)
    return Freed(tensor)


def make_object(chance, tensors, depth=0):
    def children():
        made = [make_object(chance, tensors, depth + 1) for _ in range(chance.randint(2, 3))]
        return [*made, made[0]]  # one object twice

    leaves = [
        lambda: chance.choice([None, 2**70, 0.5, "größe", range(3), frozenset([1])]),
        lambda: datetime.datetime(2030, 1, chance.randint(1, 28)),
        lambda: chance.choice([bytes, bytearray])(chance.randbytes(chance.choice([0, 9, 99_999]))),
        lambda: np.float32(chance.random()),
        *[lambda: make_array(chance)] * 3,
        *[lambda: make_tensors(chance)] * (6 if tensors else 0),
        *[lambda: make_freed(chance)] * tensors,
    ]
    branches = [
        children,
        lambda: dict(zip("abcd", children(), strict=False)),
        lambda: Pair(*children()[:2]),
        lambda: Record("name", children()),
    ]
    return chance.choice(branches if chance.random() < 0.7 - 0.3 * depth else leaves)()


def nodes(thing):
    yield thing
    if isinstance(thing, dict):
        thing = list(thing.items())
    elif isinstance(thing, Record | Tagged):
        thing = list(vars(thing).items())
    if isinstance(thing, list | tuple):
        for child in thing:
            yield from nodes(child)


def plain(tensor):
    return tensor.detach().as_subclass(torch.Tensor)


def storage_of(tensor):
    return tensor.untyped_storage() if hasattr(tensor, "untyped_storage") else tensor._storage()


def look_at(thing, sharing=False):
    """All that can be seen of it. Objects and storages are numbered, to show which are the same."""
    facts, objects, storages = [], {}, {}
    for node in nodes(thing):
        facts.append([type(node)])
        if isinstance(node, np.ndarray | torch.Tensor | bytearray):
            facts[-1].append(objects.setdefault(id(node), len(objects)))
        if isinstance(node, np.ndarray):
            flags = [node.flags[name] for name in "CFWA"]
            values = node.tolist() if node.dtype.hasobject else zlib.crc32(packed(node).tobytes())
            facts[-1] += [packed(node).dtype, node.dtype.itemsize, node.dtype.metadata, values]
            facts[-1] += [node.shape, node.size and node.strides, flags]
        elif isinstance(node, torch.Tensor):
            raw = plain(node).reshape(-1).clone(memory_format=torch.contiguous_format)
            facts[-1] += [node.dtype, node.shape, node.stride(), node.requires_grad, node.is_leaf]
            if node.numel():
                facts[-1] += [
                    zlib.crc32(raw.view(torch.uint8).numpy()),
                    node.data_ptr() % node.element_size(),
                    storages.setdefault(storage_of(node)._cdata, len(storages)),
                    sharing and node.is_shared(),
                ]
        elif not isinstance(node, list | tuple | dict | Record):
            facts[-1].append(zlib.crc32(node) if isinstance(node, bytes | bytearray) else node)
    return facts


def packed(array):
    """Without padding, and in the native byte order, to which the standard queue may change it."""
    return array.astype("u1,i4" if array.dtype == PADDED else array.dtype.newbyteorder("="))


def byte_orders(thing):
    return [node.dtype.byteorder for node in nodes(thing) if type(node) is np.ndarray]


def mutate(thing, value, tensors=True):
    """Writes into each array, and into the first of some views, where the others may see it."""
    for node in nodes(thing):
        if isinstance(node, np.ndarray) and node.flags.writeable and node.size:
            node[(0,) * node.ndim] = np.array(value).astype(node.dtype)
        elif isinstance(node, bytearray) and node:
            node[0] = value
        elif tensors and type(node) is list and torch.is_tensor(node[0]) and node[0].numel():
            plain(node[0])[(-1,) * node[0].dim()] = value


def unshared(thing):
    """The tensors that the standard queue shares without being asked, and ours copies."""
    return [n for n in nodes(thing) if isinstance(n, torch.Tensor) and not n.is_shared()]


def through(queue, thing):
    queue.put(thing)
    return queue.get(timeout=PATIENCE)


@contextlib.contextmanager
def echo(kind):
    """A function that sends its argument to another process, and returns what that sends back."""
    there, back = kind(), kind()

    def relay():
        while True:
            back.put(there.get())

    with running(relay) as process:
        try:
            yield lambda thing: there.put(thing) or back.get(timeout=PATIENCE)
        finally:
            process.kill()


def story_of_a_queue(queue, far, seed, tensors):
    sent = make_object(random.Random(seed), tensors)
    all_shared = not unshared(sent)
    got = far(sent)
    if isinstance(queue, pinyard.Queue):
        assert byte_orders(got) == byte_orders(sent), seed
    seen = [look_at(got)]
    mutate(sent, 2, all_shared)
    seen.append(look_at(got))
    again = [through(queue, got), through(queue, got)]
    mutate(again[0], 3, all_shared)
    seen += [look_at(sent), look_at(got), look_at(again[1])]
    if seed % 8 == 0:
        assert succeeded(fork(lambda: mutate(got, 4, all_shared)))
        seen.append(look_at(got))
    mutate(got, 5)
    return [*seen, look_at(got)]


@pytest.mark.parametrize("tensors", [False, True], ids=["arrays", "tensors"])
@pytest.mark.timeout(SEEDS + 150)
def test_a_queue_shows_what_the_standard_one_shows(tensors):
    standard, ours = multiprocessing.Queue(), pinyard.Queue()
    with echo(multiprocessing.Queue) as their_echo, echo(pinyard.Queue) as our_echo:
        for seed in range(SEEDS):
            expected = story_of_a_queue(standard, their_echo, seed, tensors)
            assert story_of_a_queue(ours, our_echo, seed, tensors) == expected, seed


@pytest.mark.timeout(SEEDS + 150)
def test_no_write_to_a_tensor_that_nobody_shared_shows_elsewhere():
    queue = pinyard.Queue()
    for seed in range(SEEDS):
        sent = make_tensors(random.Random(seed))
        if len(unshared(sent)) < len(sent):
            continue
        first = through(queue, sent)
        copies = [sent, first, through(queue, first), through(queue, first)]
        for writer in range(len(copies)):
            others = copies[:writer] + copies[writer + 1 :]
            before = look_at(others)
            mutate(copies[writer], 2 + writer)
            assert look_at(others) == before, seed


def make_sample(seed):
    return make_object(random.Random(seed), tensors=True), torch.full((seed % 9 * 999,), seed)


def collate(samples):
    ((thing, row),) = samples
    return [thing, [torch.utils.data.default_collate([row, row])]]


def story_of_a_loader(kind, queue):
    loader = kind(Samples(SEEDS // 2, make_sample), collate_fn=collate, num_workers=2)
    for seed, batch in enumerate(loader):
        seen = [look_at(batch, sharing=True)]
        view = batch[1][0].numpy()
        batch[1][0].share_memory_()
        sent_on, copy_of_view = through(queue, batch), through(queue, view)
        seen.append(look_at([sent_on[1], through(queue, batch[1]), batch[1]]))
        mutate(sent_on, 2)
        seen += [look_at(batch, True), look_at(sent_on, True), look_at(copy_of_view)]
        if seed % 8 == 0:
            assert succeeded(fork(lambda batch=batch: mutate(batch, 3)))
            seen += [look_at(batch), look_at(sent_on)]
        del batch, sent_on
        yield seen, view


@pytest.mark.parametrize("queue", [multiprocessing.Queue, pinyard.Queue], ids=["standard", "ours"])
@pytest.mark.timeout(SEEDS + 150)
def test_a_batch_shows_what_pytorchs_shows(queue):
    theirs = story_of_a_loader(torch.utils.data.DataLoader, multiprocessing.Queue())
    expected = [(seen, view.tobytes()) for seen, view in theirs]
    for seed, (seen, view) in enumerate(list(story_of_a_loader(DataLoader, queue()))):
        assert (seen, view.tobytes()) == expected[seed], seed
