"""Passes over host data: one thread per share of the rows, with BLAS held to one."""

import contextlib
import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from threadpoolctl import ThreadpoolController

from jaxlin.progress import rows_read

_WORTH_SHARING = 1e7  # multiplications in a matrix product


class _BlasScope:
    """Holds BLAS to one thread. The setting is process-wide, so it has one owner.

    The first caller in sets and restores it, and overlapping ones leave it alone.
    NumPy and SciPy each have a pool of BLAS threads that spin between calls. Left on,
    they fight each other, and ours, for the cores.
    """

    def __init__(self) -> None:
        self.owner = threading.Lock()
        self.width = 1

    @contextlib.contextmanager
    def __call__(self) -> Iterator[int]:
        """Yields the number of threads that BLAS was allowed, which become ours."""
        if not self.owner.acquire(blocking=False):
            yield self.width
            return
        try:
            counts = [library.num_threads for library in _blas().lib_controllers]
            self.width = min(counts or [os.cpu_count() or 1])
            with _blas().limit(limits=1):
                _owns_blas.set(True)
                yield self.width
        finally:
            _owns_blas.set(False)
            self.owner.release()


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(thread_name_prefix="jaxlin")


single_blas = _BlasScope()
_is_worker = contextvars.ContextVar("is_worker", default=False)
_owns_blas = contextvars.ContextVar("owns_blas", default=False)


def _in_pool[T](call: Callable[[], T]) -> Future[T]:
    """Start `call` on one of our threads, or make it here if they take no more work."""
    limited = _owns_blas.get()

    def work() -> T:
        # MKL and OpenMP keep a limit for each thread. Where there is only one, the
        # owner holds it at one until this call ends, so nothing needs to be restored.
        for library in _blas().lib_controllers if limited else ():
            library.set_num_threads(1)
        return call()

    try:
        return _pool(os.getpid()).submit(work)
    except RuntimeError:  # Python shuts every pool down when the main thread ends
        done = Future[T]()
        done.set_result(call())
        return done


def share_out[T](
    work: Callable[[Iterator[slice]], T], count: int, block: int
) -> list[T]:
    """Split `range(count)` among the threads; each calls `work` on its own blocks."""
    if _is_worker.get() or (count <= block and rows_read.get() is None):
        return [work(slice(i, min(i + block, count)) for i in range(0, count, block))]
    stop, report = threading.Event(), rows_read.get()

    def blocks(first: int, last: int) -> Iterator[slice]:
        for start in range(first, last, block):
            if stop.is_set():
                return
            yield slice(start, min(start + block, last))
            if report is not None:
                report(min(block, last - start))

    def share(first: int, last: int) -> T:
        _is_worker.set(True)
        return work(blocks(first, last))

    with single_blas() as width:
        width = max(1, min(width, count))
        edges = [count * i // width for i in range(width + 1)]
        # Each runs in a copy of the context, which carries NumPy's error state.
        calls = [
            functools.partial(contextvars.copy_context().run, share, *span)
            for span in zip(edges, edges[1:], strict=False)
        ]
        futures = [_in_pool(call) for call in calls[1:]]
        try:
            return [calls[0](), *(future.result() for future in futures)]
        finally:
            stop.set()  # after Ctrl-C or an error, the others finish only their block
            wait(futures)


def add_up(term: Callable[[slice], Any], count: int, block: int) -> Any:
    """The sum of `term`, which must return a fresh array, over the blocks."""

    def work(blocks: Iterator[slice]) -> Any:
        total = None
        for span in blocks:
            part = term(span)
            total = (
                part.astype(float, copy=False)
                if total is None
                else total.__iadd__(part)
            )
        return 0.0 if total is None else total

    return functools.reduce(lambda a, b: a + b, share_out(work, count, block))


def for_each(action: Callable[[slice], Any], count: int, block: int) -> None:
    share_out(lambda blocks: [action(span) for span in blocks], count, block)


def in_shares(action: Callable[[slice], Any], count: int, work: float) -> None:
    """One call for each thread, or just one if there are few multiplications in `work`."""
    if work < _WORTH_SHARING or count < 2:
        action(slice(0, count))
    else:  # in several calls if it is long, so that Ctrl-C gets its turn
        for_each(action, count, min(count - 1, 1 + int(count * 1e10 / work)))


def interruptibly[T](factorise: Callable[..., T], matrix: Any, *options: Any) -> T:
    """LAPACK ignores Ctrl-C, so a large matrix is left to a thread that is waited for."""
    call = functools.partial(factorise, matrix, *options)
    return call() if min(matrix.shape) < 1000 else _in_pool(call).result()
