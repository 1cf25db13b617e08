"""Imports point only down the layers, also those inside functions."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import jaxlin

ROOT = Path(jaxlin.__file__).parent

#: From the top down. A module may import from its own row and from those below.
LAYERS = [
    ["__init__"],
    ["plot", "linear_model", "svm"],
    ["inference"],
    ["estimators"],
    ["runtime", "core"],
    ["plan"],
    ["reductions"],
    ["solvers"],
    ["judge"],
    ["problem"],
    ["losses", "penalties", "design"],
    ["linalg"],
    ["backend", "batching", "aligned", "devices", "threads", "progress"],
]
DEPTH = {name: depth for depth, row in enumerate(LAYERS) for name in row}
MODULES = [path.relative_to(ROOT).with_suffix("") for path in ROOT.rglob("*.py")]


def imported(source, package):
    """The dotted name of everything that `source` imports, with its line."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from ((alias.name, node.lineno) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from ((f"{base}.{alias.name}", node.lineno) for alias in node.names)


def upward(source, module):
    package = ".".join(["jaxlin", *module.parts[:-1]])
    for name, line in imported(source, package):
        top, layer, *_ = *name.split("."), "__init__"
        # A name that is in no layer comes from the package's own namespace.
        if top == "jaxlin" and DEPTH.get(layer, 0) < DEPTH[module.parts[0]]:
            yield f"{module}.py:{line} imports {name}"


def test_the_table_lists_exactly_the_packages_parts():
    assert {module.parts[0] for module in MODULES} == set(DEPTH)


def test_imports_point_down():
    sources = {module: (ROOT / f"{module}.py").read_text("utf-8") for module in MODULES}
    assert [each for m, text in sources.items() for each in upward(text, m)] == []


@pytest.mark.parametrize(
    "source",
    [
        "import jaxlin",
        "import jaxlin.runtime.fit as fit",
        "from jaxlin import Ridge",
        "from jaxlin import losses, runtime",
        "from ..core import solve",
        "def late():\n    from jaxlin.plan import climb",
    ],
)
def test_every_spelling_of_an_upward_import_is_seen(source):
    assert len(list(upward(source, Path("solvers/newton")))) == 1
