"""An explanation in the terminal."""

from typing import TYPE_CHECKING

from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from li_adapter.explain.view import INK, Run, view_of

if TYPE_CHECKING:
    from li_adapter.explain.explanation import Explanation

_BAR_CELLS = 12


def renderable(explanation: Explanation) -> Group:
    view = view_of(explanation)
    table = Table(
        Column("query", overflow="fold"),
        Column("matched", overflow="fold"),
        Column("score", justify="right", no_wrap=True),
        Column("share", justify="right", no_wrap=True),
        Column(no_wrap=True),
        box=None,
        header_style="dim",
        pad_edge=False,
    )
    for term, label, matched, bar in view.rows:
        cells = map(Text, [matched, f"{term.score:.2f}", f"{term.share:.1%}"])
        if term.is_content:
            table.add_row(_text([label]), *cells, Text("━" * round(bar * _BAR_CELLS), label.colour or ""))
        else:
            table.add_row(Text(label.text), *cells, style="dim")
    return Group(
        Text.assemble((view.title, "bold"), "  ", (view.summary, "dim")),
        *([_text(view.passage)] if view.passage else []),
        Text(),
        table,
        *(Text(note, "italic") for note in explanation.notes),
    )


def _text(runs: list[Run]) -> Text:
    return Text.assemble(*((run.text, f"{INK} on {run.colour}" if run.colour else "") for run in runs))
