"""Fits where the data lives. The checks of sharded data run on four CPU devices."""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import jaxlin as jl
from jaxlin import losses, penalties
from jaxlin.design import products, resident
from jaxlin.design.shards import Shards
from jaxlin.devices import full_precision

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 5))
Y = X @ np.arange(5.0) + RNG.normal(size=200)


@pytest.mark.parametrize(
    "cases", ["not slow", pytest.param("slow", marks=pytest.mark.slow)]
)
def test_four_devices(cases):
    """The number of devices is fixed when JAX starts, so this needs a new process."""
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    checks = sorted(Path(__file__).parent.glob("four_devices*.py"))
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            "-m",
            cases,
            *checks,
        ],
        env={**os.environ, **settings},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("loss", "penalty"),
    [
        (losses.Squared(), penalties.L2(0.1)),
        (losses.Multinomial(3), penalties.L1(0.1)),
        (losses.Hinge(), penalties.L2(0.1)),
    ],
    ids=["direct", "newton", "lagrangian"],
)
def test_the_core_lowers_for_cuda_without_tf32(float32, loss, penalty):
    def error(scale, X, y):
        fit = jl.solve(X, y, loss=loss, penalty=penalty.scaled(scale))
        return fit.predict(X).sum()

    shapes = [jax.ShapeDtypeStruct(s, "float32") for s in [(), (200, 5), (200,)]]
    export = jax.export.export(jax.jit(jax.value_and_grad(error)), platforms=["cuda"])
    program = export(*shapes).mlir_module()
    products = re.findall(r"stablehlo\.dot_general.*", program)
    assert products and "callback" not in program
    assert not [line for line in products if "HIGHEST" not in line]


def test_solve_makes_no_transfer():
    arguments = jnp.asarray(X), jnp.asarray(Y), jnp.asarray(0.1)
    fit = jax.jit(lambda X, y, a: jl.solve(X, y, penalty=penalties.L2(a)).predict(X))
    with jax.transfer_guard("disallow_explicit"):
        fit(*arguments).block_until_ready()


def test_a_device_array_comes_back(float32):
    model = jl.LogisticRegression().fit(jnp.asarray(X), jnp.asarray(Y > 0))
    assert type(model.coef_) is np.ndarray
    for method in model.predict, model.predict_proba:
        assert isinstance(method(jnp.asarray(X)), jax.Array)
        assert_allclose(method(jnp.asarray(X)), method(X), atol=1e-6)


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tensors = (torch.tensor(a, device=device, requires_grad=True) for a in (X, Y))
    features, targets = tensors
    predicted = jl.Ridge().fit(features, targets).predict(features)
    assert predicted.device == features.device
    assert_allclose(predicted.cpu(), jl.Ridge().fit(X, Y).predict(X))
    negated = torch.complex(features, features).conj().imag  # a view with a sign flag
    assert_allclose(jl.Ridge().fit(negated, Y).coef_, jl.Ridge().fit(-X, Y).coef_)


def test_products_take_no_copy_of_x_and_the_gram_matrix_a_block():
    n, p = 2**17, 64
    values, rows, shift = jnp.ones((n, p)), jnp.ones(n), np.ones(p)

    def copies(kernel, *rest):
        with full_precision():
            compiled = jax.jit(kernel).lower(values, shift, *rest).compile()
        return compiled.memory_analysis().temp_size_in_bytes / values.nbytes

    assert copies(products.dot, shift) < 0.1
    assert copies(products.tdot, rows) < 0.1
    if jax.default_backend() == "cpu":  # cuBLAS adds a workspace
        gram = functools.partial(resident._gram, Shards(), True)
        assert copies(gram, rows, rows[None]) < 0.3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X[:, 0], Y), "must have shape"),
        ((X[:0], Y[:0]), "needs a row"),
        ((X, Y[1:]), "y has 199"),
        ((X, Y, Y[1:]), "sample_weight has 199"),
        ((X.astype(str), Y), "real numbers"),
        ((sparse.csr_array(X), Y), "dense"),
    ],
)
def test_shard_rows_refuses_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        jl.shard_rows(*arguments)
