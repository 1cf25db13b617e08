"""Ridge's exact leave-one-out residuals, for many penalties from one factorisation."""

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import linalg

from jaxlin.backend import Array, fetch, kernel
from jaxlin.design import EVERY
from jaxlin.devices import to_host
from jaxlin.problem.data import Data
from jaxlin.problem.factor import factorise
from jaxlin.problem.hessian import require_memory
from jaxlin.problem.regulariser import Regulariser
from jaxlin.reductions.row_space import row_space
from jaxlin.runtime import leverage
from jaxlin.threads import for_each, interruptibly

_DECADES = 8  # of alpha that one factorisation serves
_REWHITEN = 1e3  # a condition number, above which the Gram matrix lacks digits
_BLOCK = 2**17  # residuals that stay in cache
_DOUBT = 0.35  # the power of eps within which a leverage counts as close to one


class _Misses:
    """Collects leave-one-out residuals, which arrive by spans of targets and rows."""

    def __init__(self, data: Data, n_alphas: int) -> None:
        self.values = np.zeros((n_alphas, *data.y.shape))

    def add(
        self, alphas: Any, targets: slice, rows: Any, miss: Array, factor: Array
    ) -> None:
        """They are `miss`, which may be overwritten, times a factor by alpha and row."""
        for k, own, scale in zip(alphas, miss, factor, strict=True):
            self.values[k][targets, rows] = own * scale


class _MeanSquares(_Misses):
    """Keeps only each alpha's and target's mean of weight·residual²."""

    def __init__(self, data: Data, n_alphas: int) -> None:
        self.values = np.zeros((n_alphas, len(data.y), 1))
        count = data.matrix.shape[0] if data.real is None else data.real.sum()
        self.weight = to_host(data.shares) * (data.total / count)
        self.lock = threading.Lock()

    def add(
        self, alphas: Any, targets: slice, rows: Any, miss: Array, factor: Array
    ) -> None:
        sums = np.square(miss, out=miss) @ (factor**2 * self.weight[rows])[..., None]
        with self.lock:
            self.values[alphas, targets] += sums


def residuals(data: Data, factor: Array, alphas: Array) -> Array:
    """Shaped (alphas, targets, rows), for the penalties ½·alpha·Σ factor·w²."""
    return _collect(data, factor, alphas, _Misses(data, len(alphas)))


def mean_squares(data: Data, factor: Array, alphas: Array) -> Array:
    """The mean over the rows of weight·residual², shaped (alphas, targets, 1)."""
    return _collect(data, factor, alphas, _MeanSquares(data, len(alphas)))


def _collect(data: Data, factor: Array, alphas: Array, misses: _Misses) -> Array:
    (n, p), data.shared = data.matrix.shape, True
    if p > max(n, 200) and factor.any() and not data.on_device:
        require_memory(n, "Leave-one-out cross-validation")
        space = row_space(data, factor)
        if space is not None:
            data, factor = space.reduce(data), space.factor
    size = data.design.size
    if n <= min(1.5 * size, 1.1 * size + 100) and not data.on_device:
        require_memory(int((n * size) ** 0.5), "Leave-one-out cross-validation")
        found, doubtful = _few_rows(data, factor, alphas)
        found[np.broadcast_to(doubtful[:, None], found.shape)] = 0
        misses.add(np.arange(len(alphas)), EVERY, EVERY, found, np.ones(doubtful.shape))
    else:
        require_memory(size, "Leave-one-out cross-validation")
        l2 = Regulariser(factor).over(data.design, data.squares).l2
        doubtful = np.empty((len(alphas), n), bool)
        for band in _bands(alphas):
            add = functools.partial(misses.add, band)
            doubtful[band] = _many_rows(data, l2, alphas[band], add)
    for k in np.flatnonzero(doubtful.any(axis=1)):
        rows = np.flatnonzero(doubtful[k])
        found = leverage.residuals(data, alphas[k] * factor, rows)
        misses.add([k], EVERY, rows, found[None], np.ones((1, len(rows))))
    return misses.values


def _bands(alphas: Array) -> Iterator[Array]:
    band = np.log10(alphas / alphas.min()) // (_DECADES + 1e-9)
    return (np.flatnonzero(band == value) for value in np.unique(band))


def _rewhitened(data: Data, l2: Array, root: Array) -> tuple[Array, Array]:
    """A better root of the inverse, and the targets' sums in it, from one more pass."""
    own, cross = root.T * l2 @ root, 0.0
    for span in data.pieces(len(root)):
        rows = (data.design if data.on_device else data.design.rows(span)).dot(root.T)
        pull = rows * data.shares[span]
        own = own + fetch(pull @ rows.T)
        cross = cross + fetch((data.response[:, span] - data.level[:, None]) @ pull.T)
    values, vectors = np.linalg.eigh(own)
    turn = vectors / np.sqrt(np.maximum(values, 0.25))
    return root @ turn, cross @ turn


def _many_rows(data: Data, l2: Array, alphas: Array, add: Callable[..., None]) -> Array:
    """Each residual is the ordinary one divided by one less the row's leverage.

    Returns where that divisor is too small to trust, as (alphas, rows).
    """
    design, moments, n = data.design, data.moments, data.matrix.shape[0]
    # In a basis that whitens one of the penalised problems, all of them are diagonal.
    middle = np.sqrt(alphas.min() * alphas.max())
    factor = factorise(data, middle * l2)
    root, cross = factor.root, moments.cross @ factor.root
    if factor.condition > _REWHITEN:
        root, cross = _rewhitened(data, middle * l2, root)
    penalised, turn = interruptibly(np.linalg.eigh, root.T * (middle * l2) @ root)
    basis = (root @ turn).T
    shrink = 1 / (1 + (alphas[:, None] / middle - 1) * penalised.clip(0, 1))
    # Neighbouring alphas shrink so much alike that a few patterns span them all.
    mix, size, patterns = np.linalg.svd(shrink, full_matrices=False)
    rank = int(np.count_nonzero(size > 1e-15 * size[0]))
    mix, patterns, cross = mix[:, :rank] * size[:rank], patterns[:rank], cross @ turn
    response, shares = to_host(data.response), to_host(data.shares)
    doubtful = np.empty((len(alphas), n), bool)
    doubt = max(design.eps**_DOUBT, min(1e4 * factor.condition * design.eps, 0.1))
    height = (
        n if data.on_device else min(max(512, 2**17 // len(basis)), 4096, -(-n // 2))
    )
    width = max(1, _BLOCK // (len(alphas) * height), len(basis) // (4 * rank))

    def fill(span: Any) -> None:
        rows = (design if data.on_device else design.rows(span)).dot(basis)
        slack = 1 - to_host(_times(rows * rows, shrink)) * shares[span]
        doubtful[:, span] = slack < doubt
        factor = np.where(slack < doubt, 0, 1 / slack)
        for first in range(0, len(cross), width):
            some = slice(first, first + width)
            coef = (patterns[:, None] * cross[some]).reshape(-1, len(basis))
            fitted = mix @ to_host(_times(rows, coef)).reshape(rank, -1)
            miss = fitted.reshape(len(alphas), -1, slack.shape[1])
            np.subtract(response[some, span] - data.level[some, None], miss, out=miss)
            add(some, span, miss, factor)

    for_each(fill, n, height) if height < n else fill(EVERY)
    return doubtful


@kernel
def _times(rows: Array, factors: Array) -> Array:
    return factors @ rows


def _few_rows(data: Data, factor: Array, alphas: Array) -> tuple[Array, Array]:
    """Leverages are close to one here, so work with what the fit leaves instead."""
    data.squares()
    counted = data.shares > 0
    root = np.sqrt(data.shares[counted])[:, None]
    rows = data.matrix.piece(EVERY) - data.shift
    factor = np.broadcast_to(factor, rows.shape[1])
    free = np.column_stack(
        [rows[:, factor == 0], np.ones((len(rows), int(data.intercept)))]
    )
    rows = rows[:, factor > 0] / np.sqrt(factor[factor > 0])
    length = np.linalg.norm(root * free[counted], axis=0)
    free = free / np.where(length, length, 1)
    fixed = root * free[counted]
    beyond = linalg.null_space(fixed.T) if fixed.size else np.eye(len(root))
    varying = beyond.T @ (root * rows[counted])
    left, singular, _ = interruptibly(
        np.linalg.svd, varying, len(varying) > varying.shape[1]
    )
    left = beyond @ left
    energy = np.pad(singular**2, (0, left.shape[1] - len(singular)))
    kept = alphas[:, None] / (energy + alphas[:, None])
    centred = data.response - data.level[:, None]
    response = centred[:, counted] * root.T
    miss = (kept[:, None] * (response @ left)) @ left.T / root.T
    result = np.zeros((len(alphas), *data.y.shape))
    slack = kept @ (left**2).T
    result[..., counted] = miss / slack[:, None]
    doubtful = np.zeros((len(alphas), len(counted)), bool)
    largest = kept.max(axis=1, keepdims=True, initial=0)
    doubtful[:, counted] = slack <= data.design.eps**_DOUBT * largest
    if not counted.all():
        # Leaving out a row without weight changes nothing: it gets the whole fit's miss.
        dual = (response @ left) / (energy + alphas[:, None])[:, None] @ left.T
        rest = centred - (dual @ (root * rows[counted])) @ rows.T
        rest -= rest[..., counted] * root.T @ np.linalg.pinv(fixed).T @ free.T
        result[..., ~counted] = rest[..., ~counted]
    return result, doubtful
