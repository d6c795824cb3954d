"""Spreads work that releases the GIL over threads."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager


class Workers:
    def __init__(self, threads: int | None = None, device: str | None = None) -> None:
        self.device = device  # as the caller gave it
        self.threads = threads or os.process_cpu_count() or 1

    def map[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        if self.threads == 1 or len(items) <= 1:
            return [function(item) for item in items]
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(function, items))


@contextmanager
def in_background[T](work: Callable[[T], None]) -> Iterator[Callable[[T], None]]:
    """Yields a function that hands an item to `work` on another thread, once the item before it is done."""
    pending: list[Future[None]] = []

    def finish() -> None:
        if pending:
            pending.pop().result()

    def submit(item: T) -> None:
        finish()
        pending.append(pool.submit(work, item))

    with ThreadPoolExecutor(1) as pool:
        yield submit
        finish()
