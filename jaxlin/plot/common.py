"""What the plots share: axes, labels, and reading models and sweeps."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlin.backend import Array
from jaxlin.estimators.pipelines import Steps
from jaxlin.estimators.sweep import Sweep

if TYPE_CHECKING:
    from matplotlib.axes import Axes
else:
    Axes = Any

FAINT = "0.8"


def axes(ax: Axes | None, height: float = 4.2) -> Axes:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        message = "jaxlin.plot needs matplotlib: pip install 'jaxlin[plot]'"
        raise ImportError(message) from error
    return pyplot.subplots(figsize=(7.2, height), layout="constrained")[1]


def literal(label: Any) -> str:
    """A label that matplotlib will not read as mathematics."""
    return str(label).replace("$", r"\$")


def legend(
    ax: Axes, artists: Sequence[Any], title: str | None = None, room: int = 4
) -> None:
    """With more entries than there is `room` for, it goes beside the axes."""
    beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    ax.legend(
        artists,
        [artist.get_label() for artist in artists],
        title=title,
        fontsize="small",
        title_fontsize="small",
        **({**beside, "frameon": False} if len(artists) > room else {}),
    )


def parameter_axis(ax: Axes, name: str, values: Array) -> None:
    """Logarithmic where the values span decades, with room for a zero."""
    positive = values[values > 0]
    if len(positive) and positive.max() >= 50 * positive.min():
        if len(positive) == values.size:
            ax.set_xscale("log")
        else:
            ax.set_xscale("symlog", linthresh=positive.min())
    ax.set_xlabel(name)


def level_axis(axis: Any, levels: list[str]) -> None:
    """Name the places 0, 1 and so on: all of them, or about 40."""
    step = 1 + len(levels) // 40
    crowded = axis.axis_name == "x" and max(map(len, levels)) * len(levels) > 60
    axis.set_ticks(range(0, len(levels), step), levels[::step], rotation=90 * crowded)
    axis.axes.set(**{f"{axis.axis_name}lim": (-0.5, len(levels) - 0.5)})


def height(rows: int, models: int) -> float:
    """Of a figure with a row for each term, in inches."""
    return min(1.4 + rows * (0.14 + 0.06 * models), 12)


def describe(params: Mapping[str, float]) -> str:
    return ", ".join(f"{name}={value:.3g}" for name, value in params.items())


def swept(grid: Sweep) -> list[str]:
    """The parameters that vary, the one with the most values first."""
    counts = {name: len({p[name] for p in grid.params}) for name in grid.params[0]}
    names = sorted(counts, key=lambda name: -counts[name])
    return names[:1] + [name for name in names[1:] if counts[name] > 1]


def labelled(models: Any) -> list[tuple[str, Any]]:
    """(label, model) pairs from a model, a list, a dict or a `Sweep`."""
    if isinstance(models, Sweep):
        return list(zip(map(describe, models.params), models, strict=True))
    if not isinstance(models, Mapping | list | tuple):
        models = [models]
    if not models:
        raise ValueError("There are no models to plot.")
    if isinstance(models, Mapping):
        return [(literal(label), model) for label, model in models.items()]
    kinds = [type(Steps.of(model).model).__name__ for model in models]
    return [
        (kind if kinds.count(kind) == 1 else f"{kind} {i + 1}", model)
        for i, (kind, model) in enumerate(zip(kinds, models, strict=True))
    ]


def position(wanted: Any, labels: Sequence[Any], what: str) -> int:
    if wanted not in labels:
        shown = np.array2string(np.array(labels), separator=", ", threshold=12)
        raise ValueError(f"{what} must be one of {shown}, not {wanted!r}.")
    return list(labels).index(wanted)
