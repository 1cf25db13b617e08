"""Second derivatives of the weighted loss in the predictions, row by row."""

import itertools
from typing import ClassVar, Self

import numpy as np

from jaxlin.backend import Array, Frozen, fetch, kernel, namespace, ratio, stack_map
from jaxlin.design import Design, draw_rows
from jaxlin.losses import Loss, Multinomial


def sampled_gram(design: Design, weight: Array, size: int | None) -> Array:
    """The weighted Gram matrix, estimated from `size` rows if that is not None."""
    if size is None or (
        namespace(weight) is np and np.count_nonzero(weight > 0) <= 2 * size
    ):
        design, weight = design.active(weight)
    else:
        design, weight = design.sample(weight, size)
    return design.gram(weight)


class Curvature(Frozen):
    """One non-negative number per row."""

    weight: Array
    couples_rows: ClassVar[bool] = False

    @classmethod
    def of(cls, curvature: Array, weight: Array) -> "Curvature":
        return cls(namespace(curvature).maximum(curvature, 0) * weight)

    @classmethod
    def like(cls, share: Array) -> "Curvature":
        """One in which each prediction has this share, whatever the loss."""
        return cls(share)

    def times(self, move: Array) -> Array:
        return _times(self.weight, move)

    def faded(self, later: Self) -> Array:
        """The predictions that have lost most of theirs by then."""
        now = self.diagonal()
        return (later.diagonal() < 0.4 * now) & (now > 0)

    def without(self, dropped: Array) -> Self:
        """A smaller curvature, which the `dropped` predictions take no part in."""
        return self.replace(weight=self.weight * ~dropped)

    def raised(self, extra: Array, weight: Array) -> Self:
        """With a little more on each prediction, which is not yet weighted."""
        return self.replace(weight=self.weight + extra * weight)

    def precise(self) -> "Curvature":
        """The same, with products that lose no digits along nearly flat directions."""
        return self

    def of_levels(self) -> Array:
        """The Hessian in the intercepts."""
        return self.weight.sum()

    def gauge(self, design: Design, unheld: Array) -> Array:
        """A ridge that fixes what the loss leaves open among the `unheld` unknowns."""
        return 0.0

    def plus(self, factor: Array, weight: Array) -> Self:
        return self.replace(weight=advance(self.weight, factor, weight))

    def along(self, move: Array) -> Array:
        """The second derivative of the loss along `move`."""
        return total(move, self.times(move))

    def diagonal(self) -> Array:
        return self.weight

    def gram(self, design: Design, sample: int | None = None) -> Array:
        if not design.outputs:
            return sampled_gram(design, self.weight, sample)
        xp = design.namespace()
        grams = stack_map(xp, lambda w: sampled_gram(design, w, sample), self.weight)
        own = np.eye(len(grams), dtype=grams.dtype)[:, None, :, None]
        return (own * grams[:, :, None]).reshape(design.size, design.size)

    def active(self, design: Design) -> tuple[Design, Self]:
        if self.weight.ndim > 1:  # the outputs share their rows
            return design, self
        design, weight = design.active(self.weight)
        return design, self.replace(weight=weight)


class Softmax(Curvature):
    """weight·(diag(p) − p·pᵀ) for each row's class probabilities p."""

    probability: Array

    @classmethod
    def of(cls, curvature: Array, weight: Array) -> "Softmax":
        return cls(weight, curvature)

    @classmethod
    def like(cls, share: Array) -> "Softmax":
        total = share.sum(axis=0)
        return _PreciseSoftmax(total, share / (total + (total == 0)))

    def raised(self, extra: Array, weight: Array) -> Self:
        p = self.probability + extra
        return self.replace(probability=p / p.sum(axis=0))

    def gauge(self, design: Design, unheld: Array) -> Array:
        # All classes can move together, so the first may as well stay.
        first = np.arange(len(self.probability))[:, None] == 0
        pinned = (first & design.unflatten(unheld).all(axis=0)).ravel()
        return pinned * design.squares(self.diagonal())

    def precise(self) -> "Softmax":
        return _PreciseSoftmax(self.weight, self.probability)

    def times(self, move: Array) -> Array:
        return _softmax_times(self.weight, self.probability, move)

    def without(self, dropped: Array) -> Self:
        kept = self.probability * ~dropped
        share = kept.sum(axis=0)
        return type(self)(self.weight * share**2, kept / (share + (share == 0)))

    def of_levels(self) -> Array:
        xp, p = namespace(self.weight), self.probability
        edges = (self.weight * p) @ p.T * (1 - np.eye(len(p)))
        return xp.diag(edges.sum(axis=0)) - edges

    def diagonal(self) -> Array:
        return _softmax_diagonal(self.weight, self.probability)

    def gram(self, design: Design, sample: int | None = None) -> Array:
        # The Hessian is a graph Laplacian over the classes, with one weighted Gram
        # matrix on each edge: half the work of the direct form, and no cancellation.
        xp = design.namespace()
        p, k, width = self.probability, len(self.probability), design.width
        own = np.eye(k, dtype=p.dtype)[:, :, None, None]
        if type(p) is np.ndarray and xp is np and k > width:
            blocks = (own - 1) * self._all_edges(design, sample)
        else:
            pairs = np.array(list(itertools.combinations(range(k), 2)))
            edges = stack_map(
                xp,
                lambda pair: sampled_gram(design, _edge(self.weight, p, pair), sample),
                pairs,
            )
            edge_of = np.zeros((k, k), int)
            edge_of[*pairs.T] = edge_of[*pairs.T[::-1]] = np.arange(1, len(pairs) + 1)
            blocks = xp.concatenate([0 * edges[:1], -edges])[edge_of]
        blocks = blocks - own * blocks.sum(axis=1, keepdims=True)
        return blocks.transpose(0, 2, 1, 3).reshape(k * width, k * width)

    def _all_edges(self, design: Design, sample: int | None) -> Array:
        """As one product, where a call for each pair of classes would cost more."""
        weight, p, width = self.weight, self.probability, design.width
        rows = np.arange(design.n_rows)
        if sample is not None and (doubt := self.diagonal().sum(axis=0)).any():
            rows = draw_rows(doubt, design.n_rows, sample)
            weight = weight * ratio(doubt.sum() / sample, doubt)
        single, size = design.replace(outputs=None), len(p) * width
        total = np.zeros((size, size))
        for some in np.array_split(rows, 1 + len(rows) // max(2**18 // size, 512)):
            values = single.rows(some).dot(np.eye(width)) * np.sqrt(weight[some])
            factor = (p[:, None, some] * values).reshape(size, -1)
            total += factor @ factor.T
        return total.reshape(len(p), width, len(p), width).transpose(0, 2, 1, 3)

    def active(self, design: Design) -> tuple[Design, Self]:
        return design, self


class _PreciseSoftmax(Softmax):
    def times(self, move: Array) -> Array:
        # Taking the mean off twice leaves nothing of a move that all classes share.
        return super().times(move - (self.probability * move).sum(-2, keepdims=True))


class Coupled(Curvature):
    """A matrix for each row, so `weight` has the shape (outputs, outputs, rows)."""

    @classmethod
    def of(cls, curvature: Array, weight: Array) -> "Coupled":
        return cls(curvature * weight)

    def times(self, move: Array) -> Array:
        return (self.weight * move[..., None, :, :]).sum(axis=-2)

    def without(self, dropped: Array) -> Self:
        return self.replace(weight=self.weight * (~dropped & ~dropped[:, None]))

    def raised(self, extra: Array, weight: Array) -> Self:
        identity = np.eye(len(self.weight))[..., None]
        return self.replace(weight=self.weight + identity * (extra * weight))

    def plus(self, factor: Array, weight: Array) -> Self:
        return self.raised(factor, weight)

    def of_levels(self) -> Array:
        return self.weight.sum(axis=-1)

    def diagonal(self) -> Array:
        return abs(self.weight.diagonal().T)

    def gram(self, design: Design, sample: int | None = None) -> Array:
        xp, k, width = design.namespace(), len(self.weight), design.width
        # A Gram matrix takes no negative weights.
        parts = xp.maximum(xp.stack([self.weight, -self.weight]), 0).reshape(
            2 * k * k, -1
        )
        grams = stack_map(xp, lambda part: sampled_gram(design, part, sample), parts)
        blocks = xp.subtract(*grams.reshape(2, k, k, width, width))
        return blocks.transpose(0, 2, 1, 3).reshape(k * width, k * width)


def curvature_type(loss: Loss) -> type[Curvature]:
    if isinstance(loss, Multinomial):
        return Softmax
    return Coupled if loss.n_outputs else Curvature


def total(a: Array, b: Array) -> Array:
    """The inner product of two row-sized arrays, as a scalar for the solver."""
    return fetch(_total(a, b))


def total_size(a: Array) -> Array:
    return fetch(_total_size(a))


@kernel
def advance(z: Array, step: Array, move: Array) -> Array:
    return z + namespace(z).asarray(step, z.dtype) * move


@kernel
def _total(a: Array, b: Array) -> Array:
    return a @ b if a.ndim == 1 else namespace(a).vecdot(a, b).sum()


@kernel
def _total_size(a: Array) -> Array:
    return abs(a).sum()


@kernel
def _times(weight: Array, move: Array) -> Array:
    return weight * move


@kernel
def _softmax_diagonal(weight: Array, p: Array) -> Array:
    return weight * p * (1 - p + np.finfo(p.dtype).eps)


@kernel
def _edge(weight: Array, p: Array, pair: Array) -> Array:
    return weight * p[pair[0]] * p[pair[1]]


@kernel
def _softmax_times(weight: Array, p: Array, move: Array) -> Array:
    pulled = p * move
    return (pulled - p * pulled.sum(axis=-2, keepdims=True)) * weight
