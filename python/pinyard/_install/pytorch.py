"""What is replaced in PyTorch: where a storage that is sent moves to, how a loader's workers are
started, and how `torchrun`'s are."""

from __future__ import annotations

import functools
import sys
from typing import Any

from .. import _native
from .._errors import Error
from . import pools, state


@functools.cache
def _is_known() -> bool:
    version = sys.modules["torch.version"].__version__
    return state.is_known("PyTorch", version, (1, 13), (2, 14))


def share_in_pool(storage: Any) -> None:
    """PyTorch moves a storage that is sent to /dev/shm, and programs rely on both sides sharing it.

    So it moves here too, to a block, which the reducer of `_storages` then sends by reference.
    """
    strategy = sys.modules["torch.multiprocessing"].get_sharing_strategy()
    if strategy != "file_descriptor" or storage.device.type != "cpu" or not _is_known():
        return
    size = storage.nbytes()
    if storage.is_shared() or (block := pools.allocate(size)) is None:
        return
    from .. import _storages

    _native.copy_under_gil(block, [_native.RawBytes(storage.data_ptr(), size, storage)])
    block._is_shared_by_address = False
    _swap_memory(storage, _storages.over(block))
    _storages._blocks[storage._cdata] = block
    state.count(state.POOL, size)


def _swap_memory(one: Any, other: Any) -> None:
    if hasattr(one, "_swap_data_ptr_"):
        one._swap_data_ptr_(other)
        return
    # In all releases without that call, a StorageImpl begins with its vtable and its counts. The
    # three words of its DataPtr follow: the address, and the deleter with its argument.
    ones, others = (memoryview(_native.RawBytes(s._cdata, 48, s)).cast("Q") for s in (one, other))
    first = ones.tolist().index(one.data_ptr(), 2, 4)
    words = slice(first, first + 3)
    ones[words], others[words] = others[words], memoryview(ones[words].tobytes()).cast("Q")


def patch_loader(module: Any) -> None:
    """Every loader with workers makes this iterator, even one that overrides `_get_iterator`."""
    if not _is_known():
        return
    kind = module._MultiProcessingDataLoaderIter
    stock = kind.__init__

    @functools.wraps(stock)
    def start(self: Any, loader: Any) -> None:
        from ..torch import with_pool

        try:
            loader, reason = with_pool(loader), "no pool can be had"
        except Error as error:  # a bad setting
            reason = str(error)
        if isinstance(loader, module.DataLoader):
            state.tell_once("PyTorch's loader", reason)
        elif "counts" in state.files:
            _count_batches()
        stock(self, loader)

    kind.__init__ = start


@functools.cache
def _count_batches() -> None:
    from .. import _queue

    loads = _queue.loads  # type: ignore[attr-defined]

    def counting(parts: list[Any]) -> Any:
        state.count(state.POOL, sum(map(len, parts)))
        return loads(parts)

    _queue.loads = counting  # type: ignore[attr-defined]


def patch_launcher(module: Any, options: list[str]) -> None:
    """Ranks are new interpreters, which `multiprocessing` does not start."""
    if not _is_known():
        return
    stock = module.SubprocessHandler._popen

    @functools.wraps(stock)
    def popen(self: Any, args: tuple[str, ...], env: dict[str, str]) -> Any:
        if args[:2] == (sys.executable, "-u") and args[2:4] != ("-m", "pinyard"):
            args = (*args[:2], "-m", "pinyard", *options, *args[2:])
        return stock(self, args, env)

    module.SubprocessHandler._popen = popen
