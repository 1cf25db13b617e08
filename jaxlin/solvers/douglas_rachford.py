"""Douglas–Rachford splitting, for several multiples of one penalty at once. Host only.

With v = prox(s), the normal map F = ∇loss(v) + (s − v)/step is zero at the optimum. Each
iteration moves s by (H + 1/step)⁻¹·F, and Anderson's method (1965) mixes the last few.
Steps are long where the penalty is flat, so this is close to Newton's method on any nearby
face, and all the multiples can share one factor and every product.

That is slow to finish where a face has nearly as many unknowns as there are rows. There,
once few signs are wrong, each multiple takes semismooth Newton steps on its own face.

Iterations work in float32, on differences from a point that is evaluated in float64.
"""

from typing import NamedTuple

import numpy as np

from jaxlin.backend import Array, ratio
from jaxlin.linalg.faces import Faces, inverse_of
from jaxlin.losses import Squared
from jaxlin.problem.problem import Problem
from jaxlin.problem.stacks import gradients, predictions

_RELAXATION = 1.5
_CROWDED = 0.25  # unknowns in use for each row, from which faces pay for their factors
_FOUND = 6e-2  # an error at which few signs are still wrong
_FAINT = 3e-4  # a ridge that float32 can invert, as a share of the diagonal
_MEMORY = 6  # iterations that are mixed
_REACH = 2e-6  # by how much float32 can shrink a residual
_STEPS = 60, 150  # iterations: between two evaluations in float64, and in all


class Ends(NamedTuple):
    """One row for each multiple."""

    theta: Array
    slopes: Array  # of the rows' weighted losses
    error: Array  # in the gradient, as a share of what the penalty bears


def _steps(problem: Problem, thetas: Array, squares: Array) -> Array:
    """The inverse of the penalty's largest curvature, but no shorter than suits the loss."""
    design, penalty = problem.design, problem.penalty
    squares = np.where(squares > 0, squares, squares.max())
    give = np.minimum(penalty.give(thetas[0]), penalty.give(thetas[-1]))
    give = give.reshape(-1, design.width).max(axis=0)
    give = np.minimum(give * squares, 1e3)
    # The share of a column's curvature that the other columns cannot take up.
    left = 0.5
    for _ in range(12):
        left = (left / (1 + (give / (1 + left * give)).sum() / design.n_rows)) ** 0.5
    least = 1 / (left * min(1.3 + 0.55 * design.width / design.n_rows, 6))
    return penalty.common_step(np.tile((give + least) / squares, design.outputs or 1))


class Splitting:
    """The factor, for multiples of the problem's penalty whose optima are near `thetas`."""

    def __init__(self, problem: Problem, thetas: Array) -> None:
        theta = thetas[len(thetas) // 2]
        self.problem, design = problem, problem.design.replace(outputs=None)
        local = problem.evaluate(problem.predict(theta))
        bend = local.curvature.diagonal().reshape(-1, design.n_rows).mean(axis=0)
        self.linear = isinstance(problem.loss, Squared)
        if not self.linear:  # other multiples bend other rows
            bend = bend + 0.02 * bend.sum() * problem.weight
        self.squares, self.per_root = design.squares(bend), ratio(1.0, bend) ** 0.5
        self.step = _steps(problem, thetas, self.squares)
        self.unit, self.wide = self.step**0.5, design.width > 1.7 * design.n_rows
        self.size = (abs(local.value) + problem.penalty(theta)) ** 0.5
        unit = self.unit[: design.width]
        if self.wide or not self.linear:
            self.rows = rows = np.empty((design.n_rows, design.width), np.float32)
            p = design.matrix.shape[1]
            np.multiply(design.matrix.toarray(), unit[:p], out=rows[:, :p])
            rows[:, p:] = unit[p:]
            rows *= np.sqrt(bend, dtype=np.float32)[:, None]
        if self.wide or not (self.linear or problem.loss.couples_rows):
            gram = rows @ rows.T if self.wide else rows.T @ rows
        else:
            gram = design.gram(bend) if self.linear else local.curvature.gram(design)
            gram = (gram * unit * unit[:, None]).astype(np.float32)
        plain = problem.penalty.is_plain and not problem.design.outputs
        crowded = np.count_nonzero(theta) > max(_CROWDED * design.n_rows, 100)
        self.faces, self.finishing = None, False
        if plain and crowded and not (self.wide or self.linear):
            ridge = _FAINT * gram.diagonal() + problem.penalty.l2 * unit**2
            self.faces = Faces(gram.copy(), ridge, len(thetas))
        self.inverse = inverse_of(gram, 1.0)

    def _times(self, runs: Array, matrix: Array) -> Array:
        """For each multiple and each output."""
        product = runs.astype(np.float32, copy=False).reshape(-1, len(matrix)) @ matrix
        return product.reshape(len(runs), -1)

    def _solve(self, side: Array, pull: Array = None) -> Array:
        """For `side` plus the gradient of the rows' `pull`."""
        if not self.wide:
            side = side if pull is None else side + self._times(pull, self.rows)
            if self.faces and self.finishing:
                return self.faces.solve(side)
            return self._times(side, self.inverse)
        felt = self._times(side, self.rows.T)  # Woodbury's identity
        felt = felt if pull is None else felt - pull.reshape(felt.shape)
        return side - self._times(self._times(felt, self.inverse), self.rows)

    def _change(self, ds: Array, dv: Array, z: Array, slopes: Array) -> Array:
        """The solve with F, in units of the steps. `ds` includes F at `z` and `slopes`."""
        if self.linear:  # the factor holds the Hessian itself
            return dv + self._solve(ds - 2 * dv)
        dz = self._times(dv, self.rows.T).reshape(z.shape) * (self.size * self.per_root)
        pull = (self.problem.slopes(z + dz) - slopes) * (self.per_root / self.size)
        return self._solve(ds - dv, pull)

    def run(self, multiples: Array, thetas: Array, slopes: Array, goal: float) -> Ends:
        """From guesses of θ and the loss's gradient, until the errors reach `goal`."""
        problem, step, spent = self.problem, self.step, 0
        penalty = problem.penalty.scaled(multiples[:, None])
        s = thetas + step * (penalty.violation(thetas, slopes) - slopes)
        prox = penalty.prox_for(step)
        ends = Ends(thetas, None, np.full(len(s), np.inf))
        while True:
            v = prox(s)
            z = predictions(problem, v)
            slopes = problem.slopes(z)
            normal = gradients(problem, slopes) + (s - v) / step
            before, ends = ends.error, Ends(v, slopes, self._error(normal, multiples))
            going = (ends.error > goal) & (ends.error < 0.5 * before)
            if (
                self.finishing and (~going & (ends.error > goal)).any()
            ):  # faces can cycle
                self.faces, going = None, ends.error > goal
            if not going.any() or spent >= _STEPS[1]:
                return ends
            shrink = np.where(
                going, np.maximum(0.15 * goal / ends.error, _REACH), np.inf
            )
            self.finishing = bool(self.faces and spent)
            if self.faces and not spent:
                shrink = np.maximum(shrink, np.minimum(_FOUND / ends.error, 0.3))
            s, count = self._mixed(prox, s, ends, z, normal, shrink)
            spent += count

    def _error(self, normal: Array, multiples: Array) -> Array:
        penalty = self.problem.penalty
        held = np.where(penalty.unheld(), 0, normal)
        pressure = np.maximum(penalty.pressure(held), penalty.pressure(-held))
        loose = ratio(
            abs(normal - held), np.resize(self.squares, len(self.step)) ** 0.5
        )
        return np.maximum(
            pressure.max(axis=1) / multiples, loose.max(axis=1) / self.size
        )

    def _mixed(
        self,
        prox: Array,
        start: Array,
        at: Ends,
        z: Array,
        normal: Array,
        shrink: Array,
    ) -> tuple[Array, int]:
        """Iterate from `start` until each residual has shrunk. Also returns the count."""
        unit, lanes = self.unit * self.size, np.arange(len(start))
        normal = (normal * self.unit / self.size).astype(np.float32)
        self._pin(at.theta)
        first, relaxation = self._solve(normal), 1 if self.finishing else _RELAXATION
        points, moves = np.zeros((2, len(start), _MEMORY, len(unit)), np.float32)
        products = np.zeros((len(start), _MEMORY, _MEMORY))
        ds, move, best = np.zeros_like(first), first, np.zeros_like(first)
        least, identity = np.full(len(start), np.inf), np.eye(_MEMORY)
        lifted = 1 + 1e-5 * identity
        for count in range(_STEPS[0]):
            slot, held = count % _MEMORY, min(count + 1, _MEMORY)
            points[:, slot], moves[:, slot] = ds - np.float32(relaxation) * move, move
            products[:, slot] = products[:, :, slot] = np.matvec(moves, move)
            size = products[:, slot, slot]
            if not count:
                enough = shrink**2 * size
            better = lanes[size < least]
            best[better], least[better] = ds[better], size[better]
            if not ((least > enough).any() and np.isfinite(size.sum())):
                break
            system = (products * lifted + 1e-200 * identity)[:, :held, :held]
            shares = np.linalg.solve(system, np.ones(held))
            shares /= shares.sum(axis=1, keepdims=True)
            ds = np.vecmat(shares.astype(np.float32), points[:, :held])
            theta = prox(start + ds * unit)
            dv, changed = (
                ((theta - at.theta) / unit).astype(np.float32),
                self._pin(theta),
            )
            # Moves on another face are of no use.
            moves[changed], products[changed], least[changed] = (
                0,
                1e100 * identity,
                np.inf,
            )
            move = self._change(normal + ds, dv, z, at.slopes)
        return start + best * unit, count

    def _pin(self, thetas: Array) -> Array:
        """While finishing, go to the faces of these. Returns which have changed."""
        if not (self.faces and self.finishing):
            return slice(0)
        low, high = self.problem.penalty.face(thetas)
        return self.faces.pin((thetas <= low) | (thetas >= high))
