"""Each example runs under JAX's defaults and prints the gain that it promises."""

import re
import runpy
from pathlib import Path

import matplotlib
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def run(capsys, float32):
    def printed(name):
        """The numbers from the example's 'label: number' lines."""
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        pairs = re.findall(r"^ +(.+): +(\S+)$", capsys.readouterr().out, re.MULTILINE)
        return {label: float(value) for label, value in pairs}

    return printed


def test_main(run):
    shown = run("main")
    assert min(shown["LinearRegression"], shown["Ridge"], shown["Lasso"]) > 0.4
    assert sum(label.startswith("alpha") for label in shown) == 7
    assert shown["best R² of the sweep"] > 0.4
    assert shown["accuracy on held-out rows"] > 0.93
    assert shown["distance from the optimum"] < 1e-4


def test_doctor_visits(run, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    shown = run("doctor_visits")
    assert 3 < shown["columns kept"] < shown["columns offered"]
    assert shown["D² on the other half"] > 0.08
    assert shown["clustered errors over classical ones"] > 2
    assert shown["largest difference"] < 1e-9
    assert (tmp_path / "visits.png").stat().st_size > 10_000


def test_few_shot(run):
    shown = run("few_shot")
    assert shown["untrained features"] < 0.5 and shown["trained through the head"] > 0.8


@pytest.mark.slow
def test_tune_penalties(run):
    shown = run("tune_penalties")
    assert shown["one for each feature"] < 0.5 * shown["best shared penalty"]
    assert shown["noise features"] > 50 * shown["useful features"]


@pytest.mark.slow
def test_learn_features(run):
    shown = run("learn_features")
    solved = shown["head solved in each step"]
    assert solved < 0.6 * shown["head trained by Adam"]
    assert solved < 0.1 * shown["ridge on untrained features"]


def test_bootstrap(run):
    shown = run("bootstrap")
    assert shown["classical coverage"] < 0.7
    assert 0.9 < shown["bootstrap coverage"] < 0.99


@pytest.mark.slow
def test_custom_loss(run):
    shown = run("custom_loss")
    assert shown["log-cosh"] < 0.2 * shown["squared loss"]
    assert shown["group lasso"] < 0.7 * shown["lasso"]
