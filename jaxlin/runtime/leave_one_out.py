"""Ridge's exact leave-one-out residuals, for many penalties from one factorisation."""

from collections.abc import Iterator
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
from jaxlin.threads import for_each

_DECADES = 8  # of alpha that one factorisation serves
_REWHITEN = 1e3  # a condition number, above which the Gram matrix lacks digits
_DOUBT = 0.35  # the power of eps within which a leverage counts as close to one


def residuals(data: Data, factor: Array, alphas: Array) -> Array:
    """Shaped (alphas, targets, rows), for the penalties ½·alpha·Σ factor·w²."""
    (n, p), data.shared = data.matrix.shape, True
    if p > max(n, 200) and factor.any() and not data.on_device:
        require_memory(n, "Leave-one-out cross-validation")
        space = row_space(data, factor)
        if space is not None:
            data, factor = space.reduce(data), space.factor
    if n <= 1.5 * data.design.size and not data.on_device:
        require_memory(
            int((n * data.design.size) ** 0.5), "Leave-one-out cross-validation"
        )
        result, doubtful = _few_rows(data, factor, alphas)
    else:
        require_memory(data.design.size, "Leave-one-out cross-validation")
        l2 = Regulariser(factor).over(data.design, data.squares).l2
        result = np.empty((len(alphas), len(data.y), n))
        doubtful = np.empty((len(alphas), n), bool)
        for group in _bands(alphas):
            result[group], doubtful[group] = _many_rows(data, l2, alphas[group])
    for k in np.flatnonzero(doubtful.any(axis=1)):
        rows = np.flatnonzero(doubtful[k])
        result[k][:, rows] = leverage.residuals(data, alphas[k] * factor, rows)
    return result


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


def _many_rows(data: Data, l2: Array, alphas: Array) -> tuple[Array, Array]:
    """Each residual is the ordinary one divided by one less the row's leverage.

    Also says where that divisor is too small to trust, as (alphas, rows).
    """
    design, moments, n = data.design, data.moments, data.matrix.shape[0]
    # In a basis that whitens one of the penalised problems, all of them are diagonal.
    middle = np.sqrt(alphas.min() * alphas.max())
    factor = factorise(data, middle * l2)
    root, cross = factor.root, moments.cross @ factor.root
    if factor.condition > _REWHITEN:
        root, cross = _rewhitened(data, middle * l2, root)
    penalised, turn = np.linalg.eigh(root.T * (middle * l2) @ root)
    basis = (root @ turn).T
    shrink = 1 / (1 + (alphas[:, None] / middle - 1) * penalised.clip(0, 1))
    coef = (shrink[:, None] * (cross @ turn)).reshape(-1, len(basis))
    response, shares = (
        to_host(data.response) - data.level[:, None],
        to_host(data.shares),
    )
    result = np.empty((len(alphas), len(response), n))
    doubtful = np.empty((len(alphas), n), bool)

    doubt = max(design.eps**_DOUBT, min(1e4 * factor.condition * design.eps, 0.1))

    def fill(span: Any) -> None:
        rows = (design if data.on_device else design.rows(span)).dot(basis)
        fitted, reach = map(to_host, _project(rows, coef, shrink))
        miss = response[:, span] - fitted.reshape(len(alphas), len(response), -1)
        slack = 1 - reach * shares[span]
        np.divide(miss, slack[:, None], out=result[..., span])
        doubtful[:, span] = slack < doubt

    if data.on_device:
        fill(slice(None))
    else:
        for_each(fill, n, max(512, 2**17 // len(basis)))
    return result, doubtful


@kernel
def _project(rows: Array, coef: Array, shrink: Array) -> tuple[Array, Array]:
    return coef @ rows, shrink @ (rows * rows)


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
    left, singular, _ = np.linalg.svd(
        varying, full_matrices=len(varying) > varying.shape[1]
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
