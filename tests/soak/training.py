"""A training loop that knows nothing of pinyard. It prints how many arrays it has checked.

It outlives its children: after the death of one, it begins another epoch.
"""

import contextlib
import multiprocessing
import random
import signal
import sys

import numpy as np
import torch

SIDE = 128
NOISE = np.random.default_rng(1).integers(0, 256, 1 << 20, np.uint8)


def image(index):
    return NOISE[index : index + 3 * SIDE * SIDE].reshape(3, SIDE, SIDE)


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 500_000

    def __getitem__(self, index):
        return {"image": torch.from_numpy(image(index)), "index": index}


def check(pairs):
    for array, expected in pairs:
        if not np.array_equal(array, expected):
            sys.exit("training: an array has wrong bytes")
    print(len(pairs), flush=True)


def check_batch(batch):
    check(list(zip(batch["image"].numpy(), map(image, batch["index"].tolist()), strict=True)))


def train(model, optimizer, kept):
    data = Images()
    sampler = random.sample(range(len(data)), 600)
    size = random.randrange(8, 32)
    for batch in torch.utils.data.DataLoader(data, size, sampler=sampler, num_workers=2):
        check_batch(batch)
        inputs = batch["image"][:, 0, 0].float() / 256
        loss = torch.nn.functional.cross_entropy(model(inputs), batch["index"] % 4)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        # A batch must outlast its worker, and later use of the memory around it.
        kept.append(batch)
        if len(kept) > 8:
            check_batch(kept.pop(random.randrange(len(kept))))
        if random.random() < 0.02:
            break


def echo(pipe, other_end):
    other_end.close()
    with contextlib.suppress(EOFError, OSError):
        while True:
            pipe.send(pipe.recv())


def save_checkpoints():
    """Large arrays go to another process through a pipe, and come back."""
    ours, theirs = multiprocessing.Pipe()
    helper = multiprocessing.Process(target=echo, args=(theirs, ours))
    helper.start()
    theirs.close()
    try:
        for _ in range(20):
            state = NOISE[random.randrange(1 << 19) :]
            ours.send(state)
            check([(ours.recv(), state)])
    except (EOFError, OSError):
        helper.join()
        if helper.exitcode != -signal.SIGKILL:
            raise
    ours.close()
    helper.join()


def forget_stale_loaders():
    """If its handler raises while a loader starts or ends, PyTorch keeps that loader's id, and
    refuses the next one that has the same."""
    handling = torch.utils.data._utils.signal_handling
    set_pids = handling._set_worker_pids

    def replace_pids(loader_id, pids):
        with contextlib.suppress(ValueError):
            handling._remove_worker_pids(loader_id)
        set_pids(loader_id, pids)

    handling._set_worker_pids = replace_pids


def main():
    multiprocessing.set_start_method("fork")  # so that the workers are its own children
    torch.set_num_threads(1)
    model = torch.nn.Linear(SIDE, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    # The first loader installs a handler, which raises wherever the program is when a worker dies.
    list(torch.utils.data.DataLoader([0], num_workers=1))
    forget_stale_loaders()
    raise_if_a_worker_died = signal.getsignal(signal.SIGCHLD)
    kept, in_epoch = [], False
    signal.signal(signal.SIGCHLD, lambda *about: in_epoch and raise_if_a_worker_died(*about))
    while True:
        try:
            try:
                in_epoch = True
                train(model, optimizer, kept)
            finally:
                in_epoch = False
        except RuntimeError as error:
            if "DataLoader worker (pid" not in str(error):
                raise
        save_checkpoints()


if __name__ == "__main__":
    main()
