"""Fits of several targets to one matrix, with their passes over it batched.

Each fit runs the ordinary solver, as a coroutine that pauses when it needs a product
with the whole matrix. Once all have paused, one matrix product answers them together.
"""

import contextvars
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future
from typing import Any

import numpy as np

from jaxlin.backend import Array, static
from jaxlin.design import Design
from jaxlin.threads import for_each


class _Lane:
    """A coroutine. It is a thread only so that it can pause deep inside a solver."""

    def __init__(self, work: Callable[[Design], Any], design: Design) -> None:
        self.work, self.design = work, design
        self.outcome: Future[Any] = Future()
        self.request: tuple[str, Array] = "", None
        self.answer: Array = None
        self._go, self._paused = threading.Semaphore(0), threading.Semaphore(0)
        self._thread: threading.Thread | None = None

    def _run(self) -> None:
        try:
            pausing = _Pausing(**vars(self.design), lane=self)
            self.outcome.set_result(self.work(pausing))
        except BaseException as error:
            self.outcome.set_exception(error)
        self._paused.release()

    def resume(self) -> None:
        """Run until the next request, or to the end."""
        if self._thread is None:
            context = contextvars.copy_context()
            self._thread = threading.Thread(target=context.run, args=[self._run])
            self._thread.start()
        else:
            self._go.release()
        self._paused.acquire()

    def ask(self, product: str, operand: Array) -> Array:
        self.request = product, operand
        self._paused.release()
        self._go.acquire()
        answer, self.answer = self.answer, None
        if answer is None:
            raise CancelledError
        return answer

    def cancel(self) -> None:
        self.answer = None
        self._go.release(2)  # it may yet take up an answer that it was given


class _Pausing(Design):
    """Subsets of its rows or columns are the lane's own, and do not pause."""

    lane: Any = static(default=None)

    @property
    def by_blocks(self) -> Any:
        return None if self.matrix is self.lane.design.matrix else super().by_blocks

    def _product(self, name: str, operand: Array) -> Array:
        if self.matrix is self.lane.design.matrix and operand.ndim == 1:
            return self.lane.ask(name, operand)
        return getattr(Design, name)(self, operand)

    def dot(self, theta: Array) -> Array:
        return self._product("dot", theta)

    def tdot(self, r: Array) -> Array:
        return self._product("tdot", r)

    def gram(self, weight: Array) -> Array:
        return self._product("gram", weight)


def in_lockstep[T](design: Design, fits: Sequence[Callable[[Design], T]]) -> list[T]:
    """Call each of `fits` with a stand-in for `design`."""
    lanes = [_Lane(fit, design) for fit in fits]
    try:
        ready = lanes
        while ready:
            _resume(ready)
            for lane in ready:
                if lane.outcome.done():
                    lane.outcome.result()  # one fit's error stops them all
            ready = _answer(design, [lane for lane in lanes if not lane.outcome.done()])
        return [lane.outcome.result() for lane in lanes]
    finally:
        for lane in lanes:
            lane.cancel()


def _resume(lanes: list[_Lane]) -> None:
    for_each(lambda span: lanes[span.start].resume(), len(lanes), 1)


def _answer(design: Design, waiting: list[_Lane]) -> list[_Lane]:
    """Serve the commonest request. The other lanes wait, and so fall into step."""
    groups: dict[tuple[str, int], list[_Lane]] = {}
    for lane in waiting:
        name, operand = lane.request
        groups.setdefault((name, id(operand) * (name == "gram")), []).append(lane)
    served = max(groups.values(), key=len, default=[])
    if served:
        name, first = served[0].request
        if name == "gram" or len(served) == 1:
            answers = [getattr(design, name)(first)] * len(served)
        else:
            operands = np.stack([lane.request[1] for lane in served])
            answers = np.ascontiguousarray(getattr(design, name)(operands))  # type: ignore[assignment]
        for lane, answer in zip(served, answers, strict=True):
            lane.answer = answer
    return served
