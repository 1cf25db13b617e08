"""Every snippet in the docs runs, and the pages agree with the package."""

import re
import runpy
from pathlib import Path

import jax
import matplotlib
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page.name == "jax.md"))
        for page in filter(snippets, PAGES)
    ],
    ids=lambda page: page.name,
)
def test_snippets_run_in_order(page, tmp_path, monkeypatch):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    names = {}
    jax.config.update("jax_enable_x64", False)  # as a reader's JAX starts
    try:
        for snippet in snippets(page):
            exec(compile(snippet, page.name, "exec"), names)
    finally:
        jax.config.update("jax_enable_x64", True)
    assert "jaxlin" in "".join(snippets(page)) and len(names) > 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\(([\w./-]+\.\w+)[)#]", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_api_reference_is_current():
    builder = runpy.run_path(str(ROOT / "docs" / "make_api.py"))
    assert builder["render"]() == builder["TARGET"].read_text("utf-8")
