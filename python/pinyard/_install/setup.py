"""Switches it on in this process, and in those that `multiprocessing` starts."""

from __future__ import annotations

import importlib
import operator
import sys

from .._errors import InvalidError
from . import state
from .imports import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_prepared = False

# Run by a child as it unpickles its Process. Its interpreter may lack pinyard.
_INHERIT = """
try:
    from pinyard._install.setup import inherit
except ImportError:
    heritage = None
else:
    heritage = inherit(*arguments)
"""


def install(*, threshold: int | None = None) -> None:
    """Move large messages through shared memory, in this process and in its children.

    It serves the queues, pipes and pools of `multiprocessing`, `ProcessPoolExecutor`, joblib and
    PyTorch's loaders that are made from now on. `threshold` is a large message's least size.
    """
    if threshold is not None:
        if operator.index(threshold) < 1:
            raise InvalidError(f"the threshold must be 1 byte or more, not {threshold}")
        state.threshold = operator.index(threshold)
    if state.everywhere or not prepare():
        return
    state.everywhere = True
    after_import("joblib.externals.loky.backend.queues", _patch_joblib)
    patch_after_import("torch.utils.data.dataloader", "pytorch", "patch_loader")


def prepare() -> bool:
    """Lets marked pipes use the pool. False if this Python is not known to work."""
    global _prepared
    if not _prepared and state.is_known(
        "Python", "{}.{}".format(*sys.version_info), (3, 10), (3, 14)
    ):
        _prepared = True
        after_import("multiprocessing.process", _bequeath)
        patch_after_import("multiprocessing.connection", "stdlib", "patch_connection")
        patch_after_import("multiprocessing.queues", "stdlib", "patch_queues")
        patch_after_import("multiprocessing.pool", "worker_pools", "patch_pool")
    return _prepared


def patch_after_import(library: str, ours: str, function: str, *arguments: object) -> None:
    """Our module, too, is imported only then."""

    def patch(module: Any) -> None:
        getattr(importlib.import_module(f".{ours}", __package__), function)(module, *arguments)

    after_import(library, patch)


def _patch_joblib(module: Any) -> None:
    if state.is_known("joblib", sys.modules["joblib"].__version__, (1, 2), (1, 6)):
        from . import loky

        loky.patch_queues(module)


def _bequeath(process: Any) -> None:
    """Each Process gets a copy of `_config`, which is pickled with it unless it is forked."""
    process.current_process()._config["pinyard"] = _Heritage()


class _Heritage:
    def __reduce__(self) -> tuple[Any, ...]:
        from multiprocessing.context import get_spawning_popen
        from multiprocessing.reduction import DupFd

        inherited = state.files.items() if get_spawning_popen() is not None else ()
        files = {name: DupFd(file.descriptor) for name, file in inherited if file.is_open()}
        names = {"arguments": (state.everywhere, state.threshold, state.told, files)}
        return eval, (f"exec({_INHERIT!r}) or heritage", names)


def inherit(everywhere: bool, threshold: int, told: set[str], files: dict[str, Any]) -> _Heritage:
    state.threshold = threshold
    state.told |= told
    for name, descriptor in files.items():
        try:
            state.files[name] = state.SharedFile(descriptor.detach())
        except OSError as error:
            state.tell_once("multiprocessing", error)
    if everywhere:
        install()
    else:
        prepare()
    return _Heritage()
