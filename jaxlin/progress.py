"""Progress bars. Nothing prints unless asked."""

import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterator
from typing import Any

Tick = Callable[[], object]
#: Given a line for each plan and each verdict.
Report = Callable[[str], object] | None

#: Told the length of each block of rows that is read, in whichever thread reads it.
rows_read: contextvars.ContextVar[Callable[[int], object] | None]
rows_read = contextvars.ContextVar("rows_read", default=None)


@contextlib.contextmanager
def progress(
    shown: Any,
    label: str,
    total: int | None = None,
    unit: str = "fit",
    counts_rows: bool = False,
) -> Iterator[Tick]:
    """Yields a function that advances the bar. Or else passes over data advance it."""
    if not shown:
        yield lambda: None
        return
    from tqdm.auto import tqdm  # slow to import, and rarely needed

    with tqdm(desc=label, total=total, unit=unit, unit_scale=counts_rows) as bar:
        lock = threading.Lock()

        def count(rows: int) -> None:
            with lock:  # several threads read at once
                bar.update(rows)

        token = rows_read.set(count if counts_rows else rows_read.get())
        try:
            yield bar.update
        finally:
            rows_read.reset(token)
