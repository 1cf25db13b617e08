"""Running a program as a user would, with JAX's 64-bit mode off."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

import jaxlin as jl
from jaxlin.backend import static


class GroupLasso(jl.penalties.Penalty):
    """alpha·Σ‖w_g‖, over runs of `width` features with all their outputs."""

    alpha: float
    width: int = static()

    def _norms(self, w):
        labels = np.arange(len(w)) // self.width
        rows = (w.reshape(len(w), -1) ** 2).sum(axis=1)
        squares = jax.ops.segment_sum(rows, labels, int(labels[-1]) + 1)
        # The square root has no derivative at zero.
        return (squares > 0) * jnp.sqrt(jnp.where(squares > 0, squares, 1)), labels

    def __call__(self, w):
        return self.alpha * self._norms(w)[0].sum()

    def prox(self, w, step):
        (norms, labels), cut = self._norms(w), step * self.alpha
        kept = jnp.where(norms > cut, 1 - cut / jnp.where(norms > cut, norms, 1), 0)
        return (w.T * kept[labels]).T


class Caller:
    """Keeps what the program compiles, from one data set to the next."""

    def __init__(self, program):
        self.program = program
        wrap = (lambda f: f) if program.transform == "direct" else jax.jit
        self._fit = wrap(self._fits)
        self._grad = wrap(jax.grad(self._probed, has_aux=True))

    def _penalty(self, alpha):
        program = self.program
        if program.penalty in (None, "GroupLasso"):
            return program.penalty and GroupLasso(alpha, program.group_width)
        if program.penalty == "Group":
            labels = np.arange(program.shape[1]) // program.group_width
            return jl.penalties.Group(alpha, labels)
        options = dict(zip(("lower", "upper"), program.bounds, strict=True))
        if program.penalty == "ElasticNet":
            options["l1_ratio"] = program.l1_ratio
        return getattr(jl.penalties, program.penalty)(alpha, **options)

    def _one(self, arguments):
        program, rest = self.program, dict(arguments)
        alpha, factor = rest.pop("alpha", 1.0), rest.pop("factor", 1.0)
        rest["loss"], rest["fit_intercept"] = (
            program.built_loss(),
            program.fit_intercept,
        )
        rest["intercept_penalty"] = program.intercept_penalty
        if program.path:
            return jl.path(alphas=alpha, penalty=self._penalty(factor), **rest)
        return jl.solve(penalty=self._penalty(alpha * factor), **rest)

    def _fits(self, arguments):
        if self.program.transform != "vmap":
            return self._one(arguments)
        axes = {name: 0 if name in self.program.batch else None for name in arguments}
        return jax.vmap(self._one, (axes,))(arguments)

    def _thetas(self, fits, xp):
        """(members, unknowns, outputs)."""
        outputs = self.program.outputs
        coef = xp.reshape(fits.coef, (-1, self.program.shape[1], outputs))
        if not self.program.fit_intercept:
            return coef
        return xp.concatenate([coef, xp.reshape(fits.intercept, (-1, 1, outputs))], 1)

    def _probed(self, variables, arguments, probes):
        fits = self._fits(arguments | variables)
        return (probes * self._thetas(fits, jnp)).sum(), fits

    def _argument(self, name, members):
        value = members[0][name]
        if sparse.issparse(value):
            value, direct = value.astype(np.float32), self.program.transform == "direct"
            return value if direct else jl.design.Sparse.of(value)
        if name in self.program.batch:
            value = np.stack([member[name] for member in members])
        return jnp.asarray(value.astype(np.float32))

    def __call__(self, data):
        """Each member's θ and `converged`, and the probed member's gradients."""
        program, gradients = self.program, {}
        with jax.enable_x64(False):
            given = {
                name: self._argument(name, data.members) for name in data.members[0]
            }
            if program.variables:
                probes = np.zeros((len(data.members), *data.probe.shape), np.float32)
                probes[data.probed] = data.probe
                variables = {name: given.pop(name) for name in program.variables}
                gradients, fits = self._grad(variables, given, probes)
                given |= variables
            # Concrete arrays need not take the route that tracers do.
            if not program.variables or program.transform == "direct":
                fits = self._fit(given)
            fits, gradients = jax.tree.map(np.array, (fits, gradients))
        for name in set(program.batch) & set(gradients):
            gradients[name] = gradients[name][data.probed]
        return self._thetas(fits, np), fits.converged.reshape(-1), gradients
