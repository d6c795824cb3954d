import io
import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image
from rich.console import Console

from li_adapter.encoders.base import Encoded
from li_adapter.errors import InputError
from li_adapter.explain import build_explanation
from li_adapter.explain.overlays import figures
from li_adapter.explain.view import view_of
from li_adapter.terminal import printable
from tests.sample_pdfs import HEIGHT, LINES, WIDTH, write_pdf


def vector(piece):
    row = np.random.default_rng(list(piece.lower().encode(errors="replace"))).normal(size=64)
    return (row / np.linalg.norm(row)).astype(np.float32)


def encode(text, fill=0):
    """Cuts words into pieces of three characters. Equal pieces have equal rows."""
    found = list(re.finditer(r"[\u4e00-\u9fff]|[^\W\u4e00-\u9fff]{1,3}|\S", text))
    pieces = ["[CLS]", *(piece[0] for piece in found), "[SEP]", *["[MASK]"] * fill]
    spans = [(0, 0), *(piece.span() for piece in found), *[(0, 0)] * (1 + fill)]
    return Encoded(np.stack([*map(vector, pieces)]), np.array(spans), np.array([*map(pieces.index, pieces)]))


def explain(query, text, id="d", document=None, **options):
    document = document or encode(text)
    return build_explanation(id=id, query_text=query, query=encode(query, 3), text=text, document=document, **options)


def in_terminal(explanation):
    console = Console(file=io.StringIO(), force_terminal=True, color_system="truecolor", no_color=False, width=200)
    console.print(explanation)
    return console.file.getvalue()


def test_words_are_joined_and_shares_add_up():
    query, text = "Kingfisher naïve 東京?", "😀 A naïve kingfisher flew to 東京."
    explanation = explain(query, text)
    terms = explanation.terms
    assert [term.text for term in terms] == ["Kingfisher", "naïve", "東", "京", "?", "(markers)", "(query fill)"]
    assert [len(term.rows) for term in terms] == [4, 2, 1, 1, 1, 2, 3]
    for term in terms[:4]:
        (match,) = term.matches
        assert query[term.start : term.end].lower() == match.text == text[match.start : match.end]
        assert term.score == pytest.approx(len(term.rows))
    maxsim = sum(max(row @ other for other in encode(text).rows) for row in encode(query, 3).rows)
    assert explanation.score == pytest.approx(maxsim, rel=1e-6)
    assert explanation.relevance == pytest.approx(maxsim / 14, rel=1e-6)
    assert sum(term.share for term in terms) == pytest.approx(1, abs=1e-12)
    data = json.loads(json.dumps(explanation.to_dict()))
    assert sum(match["score"] for term in data["terms"] for match in term["matches"]) == pytest.approx(data["score"])


def test_combining_marks_stay_with_their_word():
    assert [term.text for term in explain("हिन्दी cafe\u0301", "x").terms[:2]] == ["हिन्दी", "cafe\u0301"]


@pytest.mark.parametrize("spans", [None, encode("oak and elm").spans], ids=["supplied", "pooled"])
def test_rows_without_words_still_give_shares(spans):
    explanation = explain("oak", "oak and elm", document=Encoded(encode("oak").rows, spans))
    assert explanation.terms[0].score == pytest.approx(1)
    assert explanation.terms[0].matches[0].text is None
    assert "match no words" in in_terminal(explanation)
    assert "match no words" in explanation.to_html()


def test_a_matrix_query_is_explained_by_row_and_zero_rows_are_padding():
    query, document = (Encoded(np.array(rows, np.float32)) for rows in ([[1, 0], [0, 0], [0, 1]], [[0, 0], [3, -1]]))
    explanation = build_explanation(id=1, query_text=None, query=query, text=None, document=document)
    assert [(term.text, term.score) for term in explanation.terms] == [("row 0", 3), ("row 2", -1)]
    assert explanation.relevance == 1
    assert explanation.to_image().width > 0


def test_a_long_text_is_shown_around_its_matches():
    output = in_terminal(explain("owl", "tea " * 2000 + "owl " + "tea " * 2000))
    assert output.count("[…]") == 2
    assert output.index("[…]") < output.index("owl") < output.rindex("[…]")
    assert output.count("tea") < 100


def test_markup_and_escape_codes_show_as_text(tmp_path):
    hostile = '"><script>alert(1)</script> [bold]\x1b]0;title\x07\x9b2J\u202e\ud800'
    explanation = explain(hostile, hostile, id=hostile)
    output = re.sub(r"\x1b\[[\d;]*m", "", in_terminal(explanation))
    assert output.count(r'"><script>alert(1)</script> [bold]\x1b]0;title\x07\x9b2J\u202e\ud800') == 2
    assert output.replace("\n", "").isprintable()

    explanation.save(tmp_path / "a.html")
    explanation.save(tmp_path / "a.png")
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed((tmp_path / "a.html").read_text(encoding="utf-8"))
    assert "script" not in tags
    assert "".join(texts).count(printable(hostile)) == 4  # the title, the id, the query and the text
    assert explanation._repr_html_() in explanation.to_html()


def test_printable_keeps_ordinary_text():
    assert printable("naïve\t👩‍🔬 שלום\r\nnext\rover") == "naïve\t👩‍🔬 שלום\nnext\\rover"


def tinted_centre(image, plain):
    """Where the two pictures differ, as shares of the page."""
    change = np.abs(np.asarray(image, float) - np.asarray(plain, float)).sum(axis=2) ** 4
    down, across = np.indices(change.shape)
    return np.average(across, weights=change) / image.width, np.average(down, weights=change) / image.height


@pytest.mark.parametrize("paper", ["white", "black"])
def test_heat_lies_on_the_planted_patch_of_a_tall_page(tmp_path, paper):
    boxes = [(column / 4, row / 7, (column + 1) / 4, (row + 1) / 7) for row in range(7) for column in range(4)]
    rows = np.stack([vector(str(number)) for number in range(28)])
    rows[5 * 4 + 3], rows[1 * 4 + 0] = vector("owl"), vector("elm")
    page = Image.new("RGB", (200, 350), paper)
    explanation = explain("owl elm", None, document=Encoded(rows, boxes=np.array(boxes, np.float32)), image=page)
    owl, elm = explanation.terms[:2]
    assert tinted_centre(explanation.heat_map(owl), page) == pytest.approx((3.5 / 4, 5.5 / 7), abs=0.03)
    assert tinted_centre(explanation.heat_map(elm), page) == pytest.approx((0.5 / 4, 1.5 / 7), abs=0.03)
    assert tinted_centre(explanation.heat_map(), page) == pytest.approx((0.5, 0.5), abs=0.03)
    assert explanation.to_html().count('src="data:image/') == 3
    explanation.save(tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as saved:
        assert explanation.heat_map(owl).getpixel((175, 275)) in {colour for _, colour in saved.getcolors(2**24)}


def test_words_are_marked_on_a_pdf_page_only_on_request(tmp_path):
    payload = {"file": str(write_pdf(tmp_path / "a.pdf", [["Cover"], LINES])), "page": 2}
    text = "\n".join(LINES)
    assert explain("beside", text, payload=payload).image is None

    explanation = explain("beside", text, payload=payload, open_file=True)
    marked, _ = figures(explanation, view_of(explanation))
    assert tinted_centre(marked, explanation.image) == pytest.approx(((20 + 15 * 12) / WIDTH, 75 / HEIGHT), abs=0.01)

    changed = explain("wait", "wait no more", payload=payload, open_file=True)
    assert changed.image is None
    assert "has changed" in changed.notes[0]


def test_bad_requests_name_the_fix(tmp_path):
    with pytest.raises(InputError, match=r"\.html or \.png"):
        explain("a", "a").save(tmp_path / "a.svg")
    with pytest.raises(InputError, match="Cannot write"):
        explain("a", "a").save(tmp_path / "absent/a.png")
    with pytest.raises(InputError, match="page model"):
        explain("a", "a").heat_map()
    with pytest.raises(InputError, match="one width"):
        explain("a", "a", document=Encoded(np.ones((2, 3), np.float32)))
