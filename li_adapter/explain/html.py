"""An explanation as HTML that stands alone."""

import base64
import io
from html import escape
from typing import TYPE_CHECKING

from li_adapter.explain.view import INK, MUTED, RULE, Row, Run, view_of

if TYPE_CHECKING:
    from PIL.Image import Image

    from li_adapter.explain.explanation import Explanation

# Scoped to one class, and with its own background, since it is also shown inside other people's notebooks.
_STYLE = f"""
.li-explain {{ box-sizing: border-box; max-width: 54rem; padding: 1.4rem 1.6rem; border: 1px solid {RULE};
  border-radius: 12px; background: #fff; color: {INK}; font: 15px/1.7 system-ui, sans-serif; overflow-wrap: anywhere;
  header {{ display: flex; flex-wrap: wrap; justify-content: space-between; gap: 0 1.5rem; }}
  header, th, .quiet {{ color: {MUTED}; font-size: 13px; }}
  p {{ margin: .8rem 0; white-space: pre-wrap; }}
  .query {{ font-size: 19px; }}
  mark {{ padding: .1em .2em; border-radius: 4px; color: inherit; }}
  table {{ width: 100%; margin: 1rem 0 0; border-collapse: collapse; table-layout: auto; }}
  th, td {{ padding: .25rem .9rem .25rem 0; border-top: 1px solid {RULE}; background: #fff; text-align: left; }}
  th {{ border: 0; font-weight: 400; }}
  td:first-child {{ min-width: 5.5rem; }}
  .number {{ text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }}
  .bar {{ width: 22%; padding-right: 0; div {{ height: 9px; border-radius: 5px; }} }}
  figure {{ margin: 1rem 0 0; }}
  img {{ display: block; box-sizing: border-box; max-width: 100%; border: 1px solid {RULE}; border-radius: 6px; }}
  .words {{ display: grid; grid-template-columns: repeat(auto-fill, minmax(14rem, 1fr)); gap: 0 1rem; }}
}}
"""


def html_page(explanation: Explanation) -> str:
    return (
        '<!doctype html><html><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; """
        """style-src 'unsafe-inline'">"""
        f"<title>{escape(view_of(explanation).title)}</title>"
        "<style>body { margin: 1.5rem .5rem; background: #f4f6f9; } .li-explain { margin: auto; }</style>"
        f"</head><body>{html_fragment(explanation)}</body></html>\n"
    )


def html_fragment(explanation: Explanation) -> str:
    view = view_of(explanation)
    parts = [f"<header><bdi>{escape(view.title)}</bdi><span>{view.summary}</span></header>"]
    if view.query:
        parts.append(f'<p class="query" dir="auto">{_runs(view.query)}</p>')
    if view.passage and explanation.page is None:
        parts.append(f'<p dir="auto">{_runs(view.passage)}</p>')
    parts.append(
        '<table><tr><th>query<th>matched<th class="number">score<th class="number">share<th></tr>'
        f"{''.join(map(_row, view.rows))}</table>"
    )
    parts += [f'<p class="quiet">{escape(note)}</p>' for note in explanation.notes]
    if explanation.image is not None:
        from li_adapter.explain.overlays import figures

        whole, words = figures(explanation, view)
        parts.append(_figure(whole, "", "The page"))
        captioned = (_figure(image, _runs([label]), f"Heat for {label.text}") for label, image in words)
        parts.append(f'<div class="words">{"".join(captioned)}</div>')
    # The last two classes keep a notebook from reading "$5 and $6" as mathematics.
    return f'<style>{_STYLE}</style><div class="li-explain tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _runs(runs: list[Run]) -> str:
    return "".join(
        f'<mark style="background:{colour}" title="{escape(hint)}">{escape(text)}</mark>' if colour else escape(text)
        for text, colour, hint in runs
    )


def _row(row: Row) -> str:
    term, label, matched, bar = row
    cells = f'<td>{escape(matched)}<td class="number">{term.score:.2f}<td class="number">{term.share:.1%}'
    if not term.is_content:
        return f'<tr class="quiet"><td>{escape(label.text)}{cells}<td></tr>'
    bar_cell = f'<td class="bar"><div style="width:{bar:.0%};background:{label.colour}"></div>'
    return f"<tr><td>{_runs([label])}{cells}{bar_cell}</tr>"


def _figure(image: Image, caption_html: str, description: str) -> str:
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=85)
    source = f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
    return f'<figure><figcaption>{caption_html}</figcaption><img alt="{escape(description)}" src="{source}"></figure>'
