"""What is replaced in joblib's default back end, whose queues have a pickler of their own.

joblib writes a large argument to a new file, which its workers map. That pays for an array that
many tasks share. So an array's first use goes through the pool, and further ones joblib's way once
their copies would cost more than the file, whose removal alone often takes 0.1 s.
"""

from __future__ import annotations

import sys
import weakref
from typing import Any

from . import pickles, pools, state, stdlib

_DEFAULT_MAX_NBYTES = 1 << 20
# Of one task's arguments. If they turn out to be shared, twice this is held beyond joblib's files.
_MOST_FOR_A_TASK = 28 << 20
_MOST_REPEATED = 32 << 20  # in one call of Parallel

# By joblib's folder for the call of Parallel, and the array's id.
_sent: weakref.WeakValueDictionary[tuple[str, int], Any] = weakref.WeakValueDictionary()
_repeated: dict[str, int] = {}  # bytes, for the latest folder only


def patch_queues(module: Any) -> None:
    reduction = sys.modules[module.dumps.__module__]
    kind = sys.modules["multiprocessing.connection"].Connection
    reduction.register(kind, stdlib.keeping_marks(reduction._dispatch_table[kind]))

    @stdlib.replaces(module)
    def dumps(obj: Any, reducers: Any = None) -> Any:
        protocol = 5 if reduction.get_loky_pickler_name() == "cloudpickle" else None
        array = getattr(sys.modules.get("numpy"), "ndarray", None)
        if protocol and reducers and array in reducers:
            reducer = _ArrayReducer(reducers[array], obj)
            reducers = {k: reducer if v is reducer.stock else v for k, v in reducers.items()}
        pieces = pickles.Pieces()
        reduction.dump(obj, pieces, reducers=reducers, protocol=protocol)
        return pickles.gather(pieces)


class _ArrayReducer:
    """For one message. joblib's own reducers copy an array into a pickle within the pickle."""

    def __init__(self, stock: Any, message: Any) -> None:
        self.stock, self._message, self._taken = stock, message, 0

    def __call__(self, array: Any) -> Any:
        theirs = sys.modules.get("joblib._memmapping_reducer")
        if theirs is None or array.nbytes < state.threshold // 8 or array.dtype.hasobject:
            return self.stock(array)
        np, mapped = theirs.np, theirs._get_backing_memmap(array)
        if self.stock is theirs.reduce_array_memmap_backward:
            if not isinstance(mapped, np.memmap) or mapped.filename in theirs.JOBLIB_MMAPS:
                return np.asarray(array).__reduce_ex__(5)
        elif type(self.stock) is theirs.ArrayMemmapForwardReducer and mapped is None:
            limit = self.stock._max_nbytes
            if limit is None or array.nbytes <= limit:
                return array.__reduce_ex__(5)
            if type(array) is np.ndarray and self._spares_the_file(array):
                order = "F" if array.flags.fnc else "C"
                data = pickles.bytes_of(array if array.flags.forc else array.copy())
                # As from the file: a read-only np.memmap.
                return np.ndarray.__new__, (
                    np.memmap,
                    array.shape,
                    array.dtype,
                    data,
                    0,
                    None,
                    order,
                )
        return self.stock(array)

    def _spares_the_file(self, array: Any) -> bool:
        """Whoever has set the options for these files wants the files."""
        if (self.stock._max_nbytes, self.stock._mmap_mode) != (_DEFAULT_MAX_NBYTES, "r"):
            return False
        folder = self.stock._temp_folder
        if (folder, id(array)) in _sent:
            repeated = _repeated.get(folder, 0) + array.nbytes
            _repeated.clear()
            _repeated[folder] = repeated
            if repeated > _MOST_REPEATED:
                return False
        _sent[folder, id(array)] = array
        batch = getattr(self._message, "fn", None)
        tasks = getattr(getattr(batch, "func", batch), "_size", 1)
        if self._taken + array.nbytes > tasks * _MOST_FOR_A_TASK or pools.newest() is None:
            return False
        self._taken += array.nbytes
        return True
