"""What is replaced in PyTorch: how a loader's workers are started, and how `torchrun`'s are."""

from __future__ import annotations

import functools
import sys
from typing import Any

from . import state


def _is_known() -> bool:
    version = sys.modules["torch.version"].__version__
    return state.is_known("PyTorch", version, (1, 13), (2, 14))


def patch_loader(module: Any) -> None:
    """Every loader with workers makes this iterator, even one that overrides `_get_iterator`."""
    if not _is_known():
        return
    kind = module._MultiProcessingDataLoaderIter
    stock = kind.__init__

    @functools.wraps(stock)
    def start(self: Any, loader: Any) -> None:
        from ..torch import with_pool

        if "counts" in state.files:
            _count_batches()
        stock(self, with_pool(loader))

    kind.__init__ = start


@functools.cache
def _count_batches() -> None:
    from .. import _queue

    loads = _queue.loads  # type: ignore[attr-defined]

    def counting(parts: list[Any]) -> Any:
        state.count(state.POOL, sum(map(len, parts)))
        return loads(parts)

    _queue.loads = counting  # type: ignore[attr-defined]


def patch_launcher(options: list[str], module: Any) -> None:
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
