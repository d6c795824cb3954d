"""A progress bar on standard error, for callers who ask for one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

type Advance = Callable[[int], None]


def ignore(_: int) -> None:
    pass


@contextmanager
def progress_bar(shown: bool, label: str, total: Callable[[], int | None]) -> Iterator[Advance]:
    """`total` is called only if the bar is shown, since it may cost a request."""
    if not shown:
        yield ignore
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=total())
        yield lambda steps: bar.advance(task, steps)
