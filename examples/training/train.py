"""Trains a small network to tell the direction of stripes, on images that it makes.

python train.py
torchrun --nproc_per_node=2 train.py
"""

import argparse
import math
import os

import torch
from torch import distributed, nn

from pinyard.torch import DataLoader  # in place of: from torch.utils.data import DataLoader

DIRECTIONS = 4
SIDE = 32


class Stripes(torch.utils.data.Dataset):  # type: ignore[misc]
    def __init__(self, length: int) -> None:
        self.length = length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> dict[str, torch.Tensor | int]:
        label = index % DIRECTIONS
        angle = math.pi * label / DIRECTIONS
        steps = torch.arange(SIDE)
        across = steps[:, None] * math.cos(angle) + steps[None, :] * math.sin(angle)
        image = torch.sin(across + index) + 0.5 * torch.randn(1, SIDE, SIDE)
        return {"image": image, "label": label}


def make_model() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 8, kernel_size=5, stride=2),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, DIRECTIONS),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=2048)
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()
    rank, ranks = int(os.getenv("RANK", "0")), int(os.getenv("WORLD_SIZE", "1"))

    torch.manual_seed(0)
    model = make_model()
    if ranks > 1:
        distributed.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)

    data = Stripes(options.samples)
    sampler = torch.utils.data.DistributedSampler(data, ranks, rank)
    loader: DataLoader[object] = DataLoader(data, batch_size=32, sampler=sampler, num_workers=2)

    for epoch in range(options.epochs):
        sampler.set_epoch(epoch)
        total = 0.0
        for batch in loader:
            loss = nn.functional.cross_entropy(model(batch["image"]), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        if rank == 0:
            print(f"epoch {epoch}: loss {total / len(loader):.3f}", flush=True)

    if ranks > 1:
        distributed.destroy_process_group()
        if rank == 0:
            print(f"trained on {ranks} ranks")


if __name__ == "__main__":
    main()
