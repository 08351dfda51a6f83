import copy
import ctypes
import functools
import gc
import multiprocessing
import os
import re
import resource
import select
import socket
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

import pinyard
from datasets import Samples, Stream, Tagged, dies_at_five, fails_at_five, image, nested
from pinyard.torch import DataLoader
from support import (
    PATIENCE,
    MiB,
    common_pool,
    descriptors,
    eventually,
    fork,
    overwrite_free_memory,
    resident,
    run,
    running,
    succeeded,
    used,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROOT = Path(__file__).parents[2]
torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
gc.freeze()  # or each collection visits all of PyTorch


@pytest.fixture(autouse=True)
def pool():
    """The loaders' pool, in which no test may leave anything."""
    with common_pool() as common:
        yield common
        assert used(common) == 0


def assert_equal(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, torch.Tensor):
        facts = ["dtype", "shape", "layout", "requires_grad", "__dict__"]
        assert [getattr(ours, fact) for fact in facts] == [getattr(theirs, fact) for fact in facts]
        assert values_of(ours) == values_of(theirs)
    elif isinstance(ours, np.ndarray):
        assert ours.dtype == theirs.dtype and np.array_equal(ours, theirs)
    elif isinstance(ours, dict):
        assert_equal(list(ours.items()), list(theirs.items()))
    elif isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_equal(*pair)
    else:
        assert ours == theirs


def values_of(tensor):
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    dense = tensor.detach().as_subclass(torch.Tensor) if not tensor.is_sparse else tensor.to_dense()
    plain = dense.resolve_conj().reshape(-1).clone(memory_format=torch.contiguous_format)
    return plain.view(torch.uint8).numpy().tobytes() if plain.numel() else b""


def two_epochs(kind, dataset, **options):
    loader = kind(dataset, generator=torch.Generator().manual_seed(1), **options)
    return [list(loader), list(loader)]


def padded(samples):
    rows = [sample["image"][: 9000 + index] for index, sample in enumerate(samples)]
    arrays = np.stack([sample["array"] for sample in samples])
    return torch.nn.utils.rnn.pad_sequence(rows), arrays, default_collate(samples)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 4, "shuffle": True},
        {"batch_size": 4, "shuffle": True, "persistent_workers": True, "drop_last": True},
        {"batch_size": 4, "collate_fn": padded, "prefetch_factor": 1, "timeout": PATIENCE},
        {"batch_size": None, "sampler": [3, 1, 2], "worker_init_fn": torch.manual_seed},
        {"batch_sampler": [[1, 2], [7], [0, 3, 4]], "pin_memory": True},
        {"batch_size": 4, "num_workers": 0, "collate_fn": len},
    ],
    ids=lambda options: "-".join(options),
)
def test_batches_equal_pytorchs(options):
    dataset, options = Samples(10, nested), {"num_workers": 2} | options
    ours = two_epochs(DataLoader, dataset, **options)
    assert_equal(ours, two_epochs(torch.utils.data.DataLoader, dataset, **options))


def test_an_iterable_data_set_whose_workers_end_at_different_times():
    options = {"batch_size": 2, "num_workers": 2, "persistent_workers": True}
    ours = two_epochs(DataLoader, Stream(), **options)
    assert_equal(ours, two_epochs(torch.utils.data.DataLoader, Stream(), **options))


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_other_start_methods(method):
    dataset = Samples(6, image)
    loader = DataLoader(dataset, 2, num_workers=1, multiprocessing_context=method)
    assert_equal(list(loader), list(torch.utils.data.DataLoader(dataset, 2)))


def test_every_dtype():
    def sample(index):
        raw = torch.arange(index, index + 8192).remainder(2).to(torch.uint8)
        return [raw.view(dtype) for dtype in dtypes]

    def pytorch_can_stack(dtype):
        try:
            torch.stack([torch.zeros(16, dtype=torch.uint8).view(dtype)] * 2)
            return torch._utils._element_size(dtype) > 0  # which it needs in a worker
        except (RuntimeError, TypeError):
            return False

    named = {value for value in vars(torch).values() if isinstance(value, torch.dtype)}
    dtypes = [dtype for dtype in named if ".q" not in str(dtype) and pytorch_can_stack(dtype)]
    assert {torch.bool, torch.bfloat16, torch.complex128} <= set(dtypes)
    dataset = Samples(4, sample)
    ours = list(DataLoader(dataset, 2, num_workers=1))
    assert_equal(ours, list(torch.utils.data.DataLoader(dataset, 2)))


def tagged(tensor, kind=Tagged):
    tensor = tensor.as_subclass(kind)
    tensor.note = "a note"
    return tensor


KINDS = {
    "transposed": lambda tensor: tensor.t(),
    "strided": lambda tensor: tensor[1::2, ::3],
    "expanded": lambda tensor: tensor[0].expand(5, -1),
    "scalar": lambda tensor: tensor[1, 1],
    "empty": lambda tensor: tensor[:0],
    "conjugate": lambda tensor: torch.complex(tensor, tensor).conj(),
    "requires_grad": lambda tensor: tensor.requires_grad_(),
    "parameter": torch.nn.Parameter,
    "subclass": tagged,
    "sparse": lambda tensor: tensor.to_sparse(),
    "quantized": lambda tensor: torch.quantize_per_tensor(tensor, 0.1, 0, torch.qint8),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("side", [4, 200])
def test_every_kind_of_tensor_passes_a_queue_outside_dev_shm(kind, side):
    queue = pinyard.Queue()
    whole = torch.rand(side, side)
    sent = KINDS[kind](whole)
    before = descriptors()
    queue.put(sent)
    assert_equal(queue.get(), sent)
    assert not whole.is_shared() and descriptors() == before


def test_a_tensor_of_the_pool_is_not_copied():
    queue = pinyard.Queue()
    tensor = queue.pool.empty((100, 100), torch.bfloat16)
    queue.put(tensor[1:, ::2])
    assert queue.get().data_ptr() == tensor[1:].data_ptr()
    with queue.pool.sender("a") as sender, queue.pool.receiver("a") as receiver:
        sender.send(tensor)
        assert torch.from_dlpack(receiver.receive()).data_ptr() == tensor.data_ptr()


def test_a_row_travels_without_the_rest_of_its_data_set(pool):
    table = torch.rand(100, 4096)
    rows = list(DataLoader(Samples(3, table.__getitem__), None, num_workers=1))
    assert used(pool) == 3 * 4096 * 4
    assert torch.equal(torch.stack(rows), table[:3])


class Wrapped(torch.Tensor):
    def __reduce_ex__(self, protocol):
        return unwrap, (np.ones(10_000), super().__reduce_ex__(protocol))


def unwrap(array, reduction):
    assert array.sum() == 10_000
    return reduction[0](*reduction[1])


SELECTIONS = {
    "far rows": lambda table: [table[0], table[-1], table[-1, 5:9]],
    "subclass rows": lambda table: [tagged(table[0]), tagged(table[-1], Wrapped)],
    "columns": lambda table: [table[:, n] for n in range(8)] + [table[:, 0].expand(2, -1)],
    "crops": lambda table: [table[:, 3:6].t(), table[:900, 8:12], table[1:800, 9:14]],
    "other types": lambda table: [table[9].view(torch.uint8)[1:], table[9, 1:], table[-1, :0]],
    "quantized": lambda table: [torch.quantize_per_tensor(table, 1, 0, torch.qint32)[7]],
}


@pytest.mark.parametrize("selection", SELECTIONS)
def test_views_of_a_data_set_take_little_and_overlap_as_they_did(selection):
    table, queue = torch.arange(1000 * 1000.0).view(1000, 1000), pinyard.Queue()
    sent = SELECTIONS[selection](table)
    queue.put(sent)
    assert queue.pool.stats().in_transit < 100_000 + 80_000 * (selection == "subclass rows")
    got = queue.get()
    assert_equal(got, sent)
    assert len({tensor.storage()._cdata for tensor in got}) == 1
    for number in range(len(sent) * (selection != "quantized")):
        for views in sent, got:
            views[number].detach().numpy()[...] = number
        assert_equal(got, sent)


def test_a_gathered_crop_keeps_its_memory_format():
    images = torch.rand(2, 3, 400, 400).contiguous(memory_format=torch.channels_last)
    queue = pinyard.Queue()
    queue.put(images[:, :, 4:20, 4:20])
    got = queue.get()
    assert got.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(got, images[:, :, 4:20, 4:20])


def test_freed_storages_and_results_of_autograd_do_as_with_pytorch():
    freed, queue = torch.ones(100_000), pinyard.Queue()
    freed.storage().resize_(0)
    queue.put(freed)
    assert queue.get().shape == freed.shape
    pytest.raises(RuntimeError, queue.pool.sender("a").send, freed)
    pytest.raises(RuntimeError, queue.put, torch.ones(1, requires_grad=True) * 2).match("non-leaf")


def add_one(queue):
    queue.get(timeout=PATIENCE).add_(1)


@pytest.mark.parametrize("kind", [multiprocessing.Queue, pinyard.Queue], ids=["standard", "ours"])
def test_a_shared_tensor_is_shared_through_any_queue(kind):
    (batch,) = DataLoader(Samples(1, lambda _: torch.zeros(9)), num_workers=1)
    in_pool = pinyard.Pool(MiB).empty(9, torch.float32).zero_()
    for tensor in batch, in_pool, torch.zeros(9).share_memory_():
        view, queue = tensor.numpy(), kind()
        with running(add_one, queue):
            queue.put(tensor)
        assert tensor.is_shared() and (view == 1).all()


@pytest.mark.skipif(
    not os.access(Path(torch.__file__).parent / "bin/torch_shm_manager", os.X_OK),
    reason="this build of PyTorch cannot run its torch_shm_manager",
)
def test_with_files_in_dev_shm_a_batch_outlives_the_child_that_sent_it():
    def send(queue):
        torch.multiprocessing.set_sharing_strategy("file_system")
        queue.put(*DataLoader(Samples(1, lambda _: torch.ones(9)), num_workers=1))

    def receive():
        queue = multiprocessing.Queue()
        kept = torch.UntypedStorage._new_using_filename_cpu(1)  # and with it PyTorch's manager
        run(send, queue)
        assert queue.get(timeout=PATIENCE).sum() == 9 and kept.is_shared()

    assert succeeded(fork(receive))


def test_a_numpy_view_outlives_a_move_of_its_storage():
    pool = pinyard.Pool(4 * MiB)
    tensor = pool.empty(MiB, torch.uint8).fill_(7)
    view = tensor.numpy()
    tensor.storage()._share_fd_cpu_()
    overwrite_free_memory(pool, MiB)
    assert (view == 7).all() and (tensor == 7).all()
    del tensor, view
    pool.empty(1, torch.uint8)
    assert used(pool) == 0


def test_storage_from_new_shared_is_zero():
    def dirty_and_count(samples):
        storage = torch.UntypedStorage._new_shared(samples[0])
        tensor = torch.empty(0, dtype=torch.uint8).set_(storage)
        return int(tensor.count_nonzero()), tensor.fill_(1).numel()

    sizes = [0, 100, 100, 100_000, 100_000, 2 * MiB, 2 * MiB]
    loader = DataLoader(sizes, num_workers=1, collate_fn=dirty_and_count)
    assert list(loader) == [(0, size) for size in sizes]


def test_the_class_can_take_the_place_of_pytorchs(monkeypatch):
    monkeypatch.setattr(torch.utils.data, "DataLoader", DataLoader)
    assert torch.cat(list(torch.utils.data.DataLoader(range(4), 2, num_workers=1))).sum() == 6


def test_a_kept_label_keeps_no_memory_of_the_pass():
    dataset = Samples(24, lambda index: (image(index, 8 * MiB), index))
    labels = [label for _, label in list(DataLoader(dataset, num_workers=2))]
    eventually(lambda: resident() < 64 * MiB)
    assert torch.cat(labels).tolist() == list(range(24))


def test_workers_stack_straight_into_the_pool():
    def collate(samples):
        batch = default_collate(samples)
        return batch, pinyard._storages.block_of(pinyard._storages.storage_of(batch)) is not None

    assert [
        held for _, held in DataLoader(Samples(4, image), 2, num_workers=1, collate_fn=collate)
    ] == [True, True]


def test_the_loader_keeps_its_attributes_and_can_be_copied():
    loader = DataLoader(Samples(4, image), 2, num_workers=1)
    first = list(loader)
    assert loader.multiprocessing_context is None and loader.collate_fn is default_collate
    assert_equal(list(copy.deepcopy(loader)), first)


def test_retained_batches_can_be_another_loaders_data():
    batches = list(DataLoader(Samples(4, image), 2, num_workers=1))
    expected = [batch.clone() for batch in batches]
    again = iter(DataLoader(batches, None, num_workers=1, prefetch_factor=1))
    batches.clear()
    assert_equal(list(again), expected)


def test_2000_batches_outlive_their_loader_with_256_descriptors():
    def child():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        dataset = Samples(2000, functools.partial(image, size=40 << 10))
        batches = list(DataLoader(dataset, num_workers=2, prefetch_factor=16))
        assert len(list(DataLoader(Samples(50, image), num_workers=2))) == 50
        assert [(batch.min(), batch.max()) for batch in batches] == [
            (index % 251,) * 2 for index in range(2000)
        ]
        peak = resident()
        batches.clear()
        eventually(lambda: resident() < peak / 2)

    assert succeeded(fork(child))


@pytest.mark.parametrize("persistent", [True, False])
def test_early_breaks_leave_memory_flat(persistent):
    dataset = Samples(100, functools.partial(image, size=MiB))
    loader = DataLoader(
        dataset, 1, num_workers=2 if persistent else 1, persistent_workers=persistent
    )
    for epoch in range(200 if persistent else 25):
        for batch in loader:
            assert batch[0, -1] == 0
            break
        if epoch == 5:
            memory, files = resident(), descriptors()
    assert resident() <= memory + 12 * MiB
    assert descriptors() == files


@pytest.mark.parametrize(
    ("make", "collate", "error", "cause"),
    [
        (fails_at_five, None, KeyError, "sample five"),
        (image, lambda samples: (samples, threading.Lock()), TypeError, "pickle"),
        (dies_at_five, None, RuntimeError, "exited unexpectedly|killed by signal"),
    ],
    ids=["exception", "unpicklable", "killed"],
)
def test_a_failing_worker_raises_and_leaks_nothing(make, collate, error, cause):
    def child():
        loader = DataLoader(Samples(40, make), 2, num_workers=2, collate_fn=collate)
        pool = common_pool()
        with pytest.raises(error, match=cause):
            list(loader)
        assert used(pool) == 0
        assert len(list(DataLoader(Samples(4, image), num_workers=2))) == 4

    assert succeeded(fork(child))


def test_workers_end_when_their_parent_is_killed():
    reader, writer = os.pipe()

    def child():
        torch.utils.data._utils.worker.MP_STATUS_CHECK_INTERVAL = 0.05
        batches = iter(DataLoader(Samples(40, image), num_workers=2))
        for _ in range(2):  # a worker notes who its parent is before its first batch
            next(batches)
        os.kill(os.getpid(), 9)

    os.waitpid(fork(child), 0)
    os.close(writer)
    assert select.select([reader], [], [], PATIENCE)[0] and os.read(reader, 1) == b""
    os.close(reader)


def test_a_full_pool_only_costs_a_copy(monkeypatch):
    monkeypatch.setattr(pinyard._members, "_common", [pinyard.Pool(MiB)._open()])
    dataset = Samples(12, functools.partial(image, size=200_000))
    ours = list(DataLoader(dataset, 2, num_workers=2))
    assert_equal(ours, list(torch.utils.data.DataLoader(dataset, 2)))
    addresses = [batch.data_ptr() for batch in ours]
    assert [batch.share_memory_().data_ptr() for batch in ours] == addresses


@pytest.mark.parametrize("mount", ["size=64M", "ro"])
def test_a_small_or_unusable_dev_shm(mount):
    def child():
        libc = ctypes.CDLL(None)
        new_mounts, new_user, private_tree = 0x20000, 0x10000000, 0x44000
        if libc.unshare(new_mounts) != 0 and libc.unshare(new_mounts | new_user) != 0:
            os._exit(77)
        assert libc.mount(None, b"/", None, ctypes.c_ulong(private_tree), None) == 0
        assert libc.mount(b"none", b"/dev/shm", b"tmpfs", ctypes.c_ulong(0), mount.encode()) == 0
        dataset = Samples(12, functools.partial(image, size=8 * MiB))
        batches = list(DataLoader(dataset, 2, num_workers=2))
        assert [batch[:, -1].tolist() for batch in batches] == [[n, n + 1] for n in range(0, 12, 2)]
        assert not [name for name in os.listdir("/dev/shm") if "KMP" not in name]  # OpenMP's own

    status = os.waitstatus_to_exitcode(os.waitpid(fork(child), 0)[1])
    if status == 77:
        pytest.skip("this user may not make a mount namespace")
    assert status == 0


def torchrun_on_loopback(folder):
    """Debian's two builds cannot run torchrun as it comes: 1.13 fails on Python 3.11 with its
    default output options, and 2.6 lacks the libuv that its default rendezvous needs."""
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2"]
    command += ["--redirects=1", "--tee=1", f"--log_dir={folder}", "--monitor_interval=1"]
    if torch.__version__.startswith("1."):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return [*command, "--master_addr=127.0.0.1", f"--master_port={probe.getsockname()[1]}"]
    by_file = ["--rdzv_backend=c10d", "--rdzv_conf=store_type=file", f"--rdzv_endpoint={folder}/f"]
    return [*command, *by_file, "--local_addr=127.0.0.1"]


def test_the_example_trains_on_two_ranks_under_torchrun(tmp_path):
    without_libuv = {"USE_LIBUV": "0", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    ended = subprocess.run(
        [*torchrun_on_loopback(tmp_path), ROOT / "examples/training/train.py", "--samples=256"],
        env=os.environ | without_libuv | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stderr
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", ended.stdout)]
    assert "2 ranks" in ended.stdout and losses[-1] < losses[0]
