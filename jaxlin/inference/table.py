"""Results that show themselves as text, as HTML and as a DataFrame."""

import html
import textwrap
from typing import Any, ClassVar

from jaxlin.backend import Array

_GLUE = "\N{NO-BREAK SPACE}"


class Table:
    #: How many rows are printed.
    _shown: ClassVar[int | None] = None

    def _caption(self) -> list[str]:
        raise NotImplementedError

    def _notes(self) -> list[list[str]]:
        """Lists of facts, for below the table."""
        return []

    def _labels(self) -> dict[str, Any]:
        """The columns that name each row."""
        raise NotImplementedError

    def _numbers(self) -> dict[str, Array]:
        raise NotImplementedError

    def _heading(self, name: str) -> str:
        return name

    def _cells(self) -> list[list[str]]:
        """Columns of text, each under its heading."""
        forms = {"t": ".3g", "z": ".3g", "p_value": ".3g"}
        labels, columns = self._labels(), []
        for name, values in (labels | self._numbers()).items():
            heading = self._heading(name)
            form = "" if name in labels else forms.get(heading, ".5g")
            cells = [format(value, form) for value in values[: self._shown]]
            more = ["..."] * (len(values) > len(cells))
            columns.append([heading, *cells, *more])
        return columns

    def __repr__(self) -> str:
        padded, n_labels = [], len(self._labels())
        for j, column in enumerate(self._cells()):
            pad, width = str.ljust if j < n_labels else str.rjust, max(map(len, column))
            padded.append([pad(cell, width) for cell in column])
        head, *body = map("  ".join, zip(*padded, strict=True))
        rule, notes = "-" * len(head), []
        for facts in filter(None, self._notes()):
            text = ", ".join(fact.replace(" ", _GLUE) for fact in facts)
            lines = textwrap.wrap(text, len(head), break_on_hyphens=False)
            notes += [line.replace(_GLUE, " ").ljust(len(head)) for line in lines]
        foot = [rule, *notes] if notes else []
        return "\n".join([*self._caption(), "", head, rule, *body, *foot])

    def to_html(self) -> str:
        """The table as HTML, with every name escaped."""

        def row(cells: tuple[str, ...], tag: str) -> str:
            inner = "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)
            return f"<tr>{inner}</tr>"

        head, *body = zip(*self._cells(), strict=True)
        notes = map(", ".join, filter(None, self._notes()))
        caption = "<br>".join(map(html.escape, [*self._caption(), *notes]))
        rows = "\n".join(row(cells, "td") for cells in body)
        return (
            f"<table>\n<caption>{caption}</caption>\n<thead>{row(head, 'th')}</thead>\n"
            f"<tbody>\n{rows}\n</tbody>\n</table>"
        )

    _repr_html_ = to_html

    def to_frame(self) -> Any:
        """The table as a pandas DataFrame, indexed by the columns that name its rows."""
        import pandas

        labels = self._labels()
        return pandas.DataFrame(labels | self._numbers()).set_index(list(labels))
