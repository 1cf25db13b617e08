"""The plot of estimates with their intervals."""

from typing import Any

import numpy as np

from jaxlin.backend import Array
from jaxlin.inference.results import Ratios, Summary
from jaxlin.plot import common
from jaxlin.plot.common import Axes


def estimates(
    summaries: Any, *, terms: Any = None, output: Any = None, ax: Axes | None = None
) -> Axes:
    """Each estimate as a point, with its interval as a line.

    Exponentiated estimates get a logarithmic axis.

    Parameters
    ----------
    summaries : a Summary or its `exp()`; a list of them, or a dict by name
    terms : names of the terms or columns to show; by default all but the intercept
    output : with more than two classes, the one to show; by default all
    """
    titles, tables = zip(*common.labelled(summaries), strict=True)
    if not all(isinstance(table, Summary | Ratios) for table in tables):
        raise ValueError("estimates needs the result of jaxlin.summary, or its exp().")
    ratios = isinstance(tables[0], Ratios)
    if any(isinstance(table, Ratios) != ratios for table in tables):
        raise ValueError("Exponentiate all of the summaries, or none.")
    plain = [table.log if ratios else table for table in tables]
    found = [_rows(*pair, output) for pair in zip(tables, plain, strict=True)]
    shown = _chosen([key for rows in found for key in rows], terms)
    ax, artists = common.axes(ax, common.height(len(shown), len(tables))), []
    for i, (title, rows) in enumerate(zip(titles, found, strict=True)):
        centre, lower, upper = np.array([rows.get(k, [np.nan] * 3) for k in shown]).T
        places = np.arange(len(shown)) + 0.7 * ((i + 0.5) / len(tables) - 0.5)
        ax.hlines(places, lower, upper, f"C{i}")
        artists += ax.plot(centre, places, f"C{i}o", markersize=4, label=title)
    ax.set_yticks(range(len(shown)), [common.literal("".join(k[1:])) for k in shown])
    ax.set_ylim(len(shown) - 0.4, -0.6)
    ax.axvline(1 if ratios else 0, color="black", linewidth=0.8, zorder=1)
    ax.grid(axis="y", color="0.93")
    ax.set_axisbelow(True)
    if ratios:
        _ratio_axis(ax)
    levels = " and ".join(dict.fromkeys(f"{100 * each.level:g}%" for each in plain))
    ax.set_xlabel(
        f"{'exp(estimate)' if ratios else 'estimate'}, with {levels} interval"
    )
    if len(tables) > 1:
        common.legend(ax, artists, room=0)
    return ax


def _rows(table: Any, plain: Summary, output: Any) -> dict[tuple[str, str, str], Array]:
    """The estimate and its interval, by column, term and class."""
    values = np.concatenate([table.estimate[..., None], table.interval], axis=-1)
    terms = list(zip(plain.columns or plain.names, plain.names, strict=True))
    by_class = {"": values}
    if values.ndim == 3:
        classes = plain.classes[1:].tolist()
        by_class = {
            f" (class {k})": own for k, own in zip(classes, values, strict=True)
        }
        if output is not None:
            by_class = {"": values[common.position(output, classes, "output")]}
    return {
        (*term, suffix): row
        for suffix, own in by_class.items()
        for term, row in zip(terms, own, strict=True)
    }


def _chosen(keys: list[Any], terms: Any) -> list[Any]:
    keys = list(dict.fromkeys(keys))
    if terms is None:
        return [key for key in keys if key[0] != "intercept"] or keys
    terms = [terms] if isinstance(terms, str) else list(terms)
    known = list(dict.fromkeys(name for key in keys for name in key[:2]))
    for term in terms or [terms]:
        common.position(term, known, "terms")
    return list(dict.fromkeys(key for term in terms for key in keys if term in key[:2]))


def _ratio_axis(ax: Axes) -> None:
    """Logarithmic, but labelled 0.5, 1, 2 rather than in powers of ten."""
    from matplotlib import ticker

    ax.set_xscale("log")
    low, high = ax.get_xlim()
    if high < 1e3 * low:
        wide = ticker.LogLocator(subs=(1, 2, 5))
        narrow = ticker.MaxNLocator(6, steps=[1, 2, 5, 10])
        ax.xaxis.set_major_locator(wide if high > 8 * low else narrow)
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_locator(ticker.NullLocator())
