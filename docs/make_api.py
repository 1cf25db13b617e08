"""Write docs/api.md from the docstrings."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from sklearn.base import BaseEstimator

import jaxlin
import jaxlin.plot

TARGET = Path(__file__).with_name("api.md")


def public(module: ModuleType) -> list[Any]:
    found = (getattr(module, name) for name in module.__all__)
    return [item for item in found if not isinstance(item, ModuleType)]


def call(item: Any) -> str:
    """The call signature, without annotations."""
    signature = inspect.signature(item)
    empty = inspect.Parameter.empty
    plain = [p.replace(annotation=empty) for p in signature.parameters.values()]
    plain = [p for p in plain if p.name != "self"]
    return item.__name__ + str(inspect.Signature(plain))


def methods(kind: type) -> Iterator[Any]:
    for name, member in inspect.getmembers(kind, inspect.isfunction):
        if name[0] != "_" and member.__module__.startswith("jaxlin"):
            yield member


def entry(item: Any) -> str:
    text = inspect.getdoc(item) or ""
    lines = [f"### {item.__name__}", "", "```text", call(item), "", text, "```"]
    if inspect.isclass(item) and issubclass(
        item, BaseEstimator | jaxlin.Sweep | jaxlin.Summary
    ):
        lines += [
            "",
            "Methods: " + ", ".join(f"`{call(m)}`" for m in methods(item)) + ".",
        ]
    return "\n".join(lines)


def render() -> str:
    top = public(jaxlin)
    estimators = [i for i in top if inspect.isclass(i) and issubclass(i, BaseEstimator)]
    sections = {
        "Functions and results": [item for item in top if item not in estimators],
        "Estimators": sorted(estimators, key=lambda kind: kind.__name__),
        "jaxlin.losses": public(jaxlin.losses),
        "jaxlin.penalties": public(jaxlin.penalties),
        "jaxlin.solvers": public(jaxlin.solvers),
        "jaxlin.plot": public(jaxlin.plot),
    }
    parts = [
        "# API reference",
        "Built from the docstrings by `python docs/make_api.py`. In an objective, s is the "
        "sample weight.\nA fitted estimator has `coef_`, `intercept_`, `n_iter_`, "
        "`optimality_`, `converged_`, `solver_` and `solution_`.",
    ]
    for title, items in sections.items():
        parts += [f"## {title}", *map(entry, items)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    TARGET.write_text(render(), encoding="utf-8")
