"""Live progress on a terminal. Elsewhere nothing is shown, and nothing is loaded to show it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from spdsl.report.tables import figure, percent
from spdsl.solve.options import Progress


@contextmanager
def solving() -> Iterator[Callable[[Progress], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console

    with Console(stderr=True).status("solving") as status:
        yield lambda now: status.update(
            f"best {figure(now.objective)}  bound {figure(now.bound)}  gap {percent(now.gap)}  nodes {now.nodes:,}"
        )


@contextmanager
def counting() -> Iterator[Callable[[int, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
