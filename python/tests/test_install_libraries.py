"""joblib and PyTorch under `install`."""

import importlib.util
import os
import re

import pytest

from install_support import WITHOUT_PINYARD, python, run, run_both_ways, write
from support import MiB


def needs(library):
    return pytest.mark.skipif(not importlib.util.find_spec(library), reason=f"no {library} here")


@needs("joblib")
def test_joblibs_workers_see_the_same_arrays(tmp_path):
    program = """
    import numpy as np
    from joblib import Parallel, delayed

    def describe(array):
        flags = [array.flags[name] for name in "CFWA"]
        return type(array), array.dtype, array.strides, flags, float(array[-1].sum())

    def main():
        plain = np.arange(MiB / 2).reshape(-1, 4)
        mapped = np.memmap(sys.argv[1], plain.dtype, "w+", shape=plain.shape)
        arrays = [plain, plain.T, plain[:, ::2], plain[:20_000], plain[:2], mapped, plain + 1]
        task = lambda array: (describe(array), array, array + 1)
        for seen, same, new in Parallel(2)(delayed(task)(array) for array in arrays):
            print(seen, describe(same), describe(new))
    """
    assert run_both_ways(tmp_path, program, tmp_path / "mapped").by_pool > 44 * MiB


@needs("joblib")
def test_joblib_keeps_its_files_for_shared_arrays_and_on_request(tmp_path):
    program = """
    import numpy as np
    from joblib import Parallel, delayed

    def files(arrays, **options):
        names = Parallel(2, **options)(delayed(getattr)(array, "filename") for array in arrays)
        return [name is not None for name in names]

    def main():
        shared, own = np.ones(MiB), [np.ones(MiB) for _ in range(3)]
        assert files(own) == files(own) == [False] * 3
        assert files([shared] * 7, batch_size=1) == [False] * 5 + [True] * 2
        assert files([np.ones(4 * MiB)]) == [True]
        assert files(own, mmap_mode="r+") == files(own, max_nbytes=9) == [True] * 3
    """
    assert run(tmp_path, program).by_pool // MiB == 11 * 8


@needs("sklearn")
def test_scikit_learn_scores_the_same(tmp_path):
    program = """
    def main():
        from sklearn import datasets, linear_model, model_selection
        data = datasets.make_classification(10_000, 20, random_state=0)
        model = linear_model.RidgeClassifier()
        print(model_selection.cross_val_score(model, *data, cv=3, n_jobs=2))
    """
    assert run_both_ways(tmp_path, program).by_pool > 10_000 * 20 * 8


@needs("pandas")
@needs("pyarrow")
def test_frames_and_tables_arrive_as_without_pinyard(tmp_path):
    program = """
    import numpy as np, pandas as pd, pyarrow as pa

    def main():
        numbers, queue = np.arange(100_000), multiprocessing.Queue()
        frame = pd.DataFrame({"a": numbers, "b": numbers / 2, "c": numbers.astype(str)})
        frame["d"], frame["e"] = pd.to_datetime(numbers), pd.Categorical(numbers % 3)
        table = pa.Table.from_pandas(frame)
        for item in frame, frame[::2], table, table.slice(9), pa.py_buffer(bytearray(MiB)):
            queue.put(item)
            got = queue.get()
            print(type(got), got.equals(item))
            if isinstance(got, pd.DataFrame):
                got.iloc[0, :2] = 7
                print(got.dtypes, got.iloc[0], frame.iloc[0])
        print(got.is_mutable)
    """
    ran = run_both_ways(tmp_path, program)
    assert ran.by_pool > 12 * MiB and ran.by_pipe == 0 and "False" not in ran.output


@needs("joblib")
def test_an_unknown_joblib_runs_the_standard_way_with_one_line(tmp_path):
    program = """
    def main():
        import joblib, pinyard
        from joblib.externals.loky.backend import queues
        joblib.__version__, dumps = "9.0", queues.dumps
        pinyard.install()
        assert queues.dumps is dumps
        assert joblib.Parallel(2)([joblib.delayed(bytes)(MiB)]) == [bytes(MiB)]
    """
    ended = python(write(tmp_path, program))
    assert ended.returncode == 0
    assert re.fullmatch(r"pinyard: joblib runs the standard way: .* 9\.0.*\n", ended.stderr)


LOADERS = """
    import torch
    from torch.utils.data import DataLoader, dataloader

    def mappings_in_dev_shm():
        return [line for line in open("/proc/self/maps") if "/dev/shm/torch" in line]

    def read(loader):
        batches = list(loader)
        assert [batch.unique().tolist() for batch in batches] == [[0, 1], [2, 3]]
        assert not mappings_in_dev_shm()

    DATA = [torch.full([MiB], number, dtype=torch.uint8) for number in range(4)]
"""


@needs("torch")
def test_every_loader_and_tensor_uses_the_pool(tmp_path):
    main = """
    class OwnIterator(DataLoader):
        def _get_iterator(self):
            return dataloader._MultiProcessingDataLoaderIter(self)

    def add_one(tensors):
        return [tensor.add_(1) for tensor in tensors]

    def main():
        import pinyard.torch
        for kind in DataLoader, OwnIterator, pinyard.torch.DataLoader:
            read(kind(DATA, 2, num_workers=1))
        own, shared = torch.zeros(MiB), torch.zeros(9).share_memory_()
        with multiprocessing.get_context("fork").Pool(1, torch.set_num_threads, [1]) as pool:
            whole, part, _ = pool.apply(add_one, [[own, own[:9], shared]])
        assert own.is_shared() and own.sum() == MiB + 9 and (shared == 1).all()
        assert whole.data_ptr() == part.data_ptr() == own.data_ptr()
    """
    assert run(tmp_path, LOADERS + main, quiet=False).by_pool // MiB == 3 * 4 + 4


@needs("torch")
def test_a_tensor_that_is_sent_is_shared_as_without_pinyard(tmp_path):
    program = """
    import gc, torch

    def work(there, back):
        torch.set_num_threads(1)
        for tensor in iter(there.get, None):
            back.put((tensor.detach().add_(1), torch.full([MiB], 7)))

    def main():
        multiprocessing.set_start_method("fork")
        there, back = multiprocessing.Queue(), multiprocessing.SimpleQueue()
        multiprocessing.Process(target=work, args=(there, back)).start()
        for make in torch.zeros, lambda size: torch.nn.Parameter(torch.zeros(size)):
            for size in 9, MiB:
                tensor = make(size)
                view = tensor.detach()[2:5]
                there.put(tensor)
                same, new = back.get()
                print(tensor.is_shared(), new.is_shared(), view, same.add_(1)[0], tensor[0])
                del tensor, same
                gc.collect()
                print(view.add_(1), new.sum())
        there.put(None)
    """
    assert run_both_ways(tmp_path, program).by_pool // MiB == 4 * 8 + 2 * 4


@needs("torch")
def test_a_child_whose_interpreter_lacks_pinyard_shares_a_tensor(tmp_path):
    lacking = tmp_path / "lacking"
    lacking.mkdir()
    (lacking / "sitecustomize.py").write_text(WITHOUT_PINYARD)
    program = """
    import torch

    def add_one(tensor):
        return sys.modules["pinyard"], int(tensor.add_(1).sum())

    def main():
        os.environ["PYTHONPATH"] = sys.argv[1]
        tensor = torch.ones(MiB)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert pool.apply(add_one, [tensor]) == (None, 2 * MiB)
        assert (tensor == 2).all()
    """
    assert run(tmp_path, program, lacking).by_pool == 4 * MiB


@needs("torch")
def test_a_child_may_exit_as_soon_as_it_has_sent_a_tensor(tmp_path):
    program = """
    import torch

    def main():
        from pinyard._install import pickles
        pickles._GRACE = PATIENCE
        torch.set_num_threads(1)
        multiprocessing.set_start_method("fork")
        for queue in multiprocessing.Queue(), multiprocessing.SimpleQueue():
            child = multiprocessing.Process(target=lambda: queue.put(torch.ones(MiB)))
            child.start()
            assert queue._reader.poll(PATIENCE)
            child.join(0.2)
            assert queue.get().sum() == MiB
    """
    assert run(tmp_path, program).by_pool // MiB == 8


@needs("accelerate")
def test_the_loader_that_accelerate_prepares_uses_the_pool(tmp_path):
    main = """
    def main():
        from accelerate import Accelerator
        read(Accelerator(cpu=True).prepare(DataLoader(DATA, 2, num_workers=1)))
    """
    assert run(tmp_path, LOADERS + main, quiet=False).by_pool // MiB == 4


@needs("torch")
def test_the_ranks_of_torchrun_get_it(tmp_path):
    main = """
    def main():
        read(DataLoader(DATA, 2, num_workers=1))
    """
    from test_torch import torchrun_on_loopback

    _, *torchrun = torchrun_on_loopback(tmp_path)
    without_libuv = {"USE_LIBUV": "0", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    program = write(tmp_path, LOADERS + main)
    ended = python("-m", "pinyard", "--stats", *torchrun, program, env=os.environ | without_libuv)
    assert ended.returncode == 0, ended.stderr
    counts = re.findall(r"(\d+) bytes through shared", ended.stderr)
    assert [int(count) // MiB for count in counts] == [4, 4, 0]
