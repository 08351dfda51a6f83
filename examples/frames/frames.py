"""Brightens 1080p frames in a pool of processes. It does not know of pinyard:

python frames.py
python -m pinyard --stats frames.py
"""

import argparse
import multiprocessing
import time
from typing import Any

import numpy as np


def brighten(frame: Any) -> Any:
    return np.minimum(frame, 215) + np.uint8(40)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=100)
    count = parser.parse_args().frames
    frames = (np.full((1080, 1920, 3), number % 256, np.uint8) for number in range(count))

    start = time.perf_counter()
    with multiprocessing.Pool(2) as pool:
        brightest = max(frame.max() for frame in pool.imap(brighten, frames))
    rate = count / (time.perf_counter() - start)
    print(f"{count} frames, {rate:.0f} a second; the brightest value is {brightest}")


if __name__ == "__main__":
    main()
