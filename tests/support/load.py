"""Work that goes on in the background while a test does something else."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

STEPS_MAX = 20_000


@contextmanager
def meanwhile(step: Callable[[int], object]) -> Iterator[None]:
    """Calls `step` with 0, 1, 2, … until the block ends, and raises whatever it raised."""
    done = threading.Event()

    def run() -> None:
        for n in range(STEPS_MAX):
            step(n)
            if done.is_set():
                break

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        try:
            yield
        finally:
            done.set()
        running.result()
