import copy
import ctypes
import functools
import gc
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
from pinyard._pool import common_pool
from pinyard.torch import DataLoader
from support import PATIENCE, MiB, descriptors, fork, resident, succeeded, used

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


def tagged(tensor):
    tensor = tensor.as_subclass(Tagged)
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


def test_workers_stack_straight_into_the_pool(pool):
    def collate(samples):
        batch = default_collate(samples)
        return batch, pinyard._native.holds(pool._open(), batch.data_ptr(), batch.numel())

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


def test_5000_batches_outlive_their_loader_with_256_descriptors():
    def child():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        dataset = Samples(5000, image)
        batches = list(DataLoader(dataset, num_workers=2, prefetch_factor=16))
        assert len(list(DataLoader(Samples(50, image), num_workers=2))) == 50
        assert [(batch.min(), batch.max()) for batch in batches] == [
            (index % 251,) * 2 for index in range(5000)
        ]
        peak = resident()
        batches.clear()
        assert resident() < peak / 2

    assert succeeded(fork(child))


@pytest.mark.parametrize("persistent", [True, False])
def test_200_early_breaks_leave_memory_flat(persistent):
    dataset = Samples(100, functools.partial(image, size=MiB))
    loader = DataLoader(
        dataset, 1, num_workers=2 if persistent else 1, persistent_workers=persistent
    )
    for epoch in range(200):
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
    monkeypatch.setattr(pinyard.torch, "common_pool", lambda: pinyard.Pool(MiB))
    dataset = Samples(12, functools.partial(image, size=200_000))
    ours = list(DataLoader(dataset, 2, num_workers=2))
    assert_equal(ours, list(torch.utils.data.DataLoader(dataset, 2)))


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
