"""Page images from end to end, on transformers' ColPali and ColQwen2 classes with tiny random weights."""

import base64
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from li_adapter import LateIndex
from li_adapter.encoders.loading import load_encoder
from li_adapter.files import read_page
from li_adapter.stores import connect
from li_adapter.stores.base import Point
from tests.sample_pdfs import write_pdf

QUERY = "barn owls"


@pytest.fixture(scope="module", params=["write_colpali", "write_colqwen2"])
def page_model(request, tmp_path_factory):
    from tests import tiny_page_models

    return getattr(tiny_page_models, request.param)(tmp_path_factory.mktemp("pages"))


def noise(path, seed):
    Path(path).parent.mkdir(exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (64, 96, 3), np.uint8)).save(path)
    return Image.open(path).convert("RGB")


def exact(page_model, images):
    encoder = load_encoder(page_model)
    query = encoder.encode_queries([QUERY])[0].rows
    return pytest.approx([(query @ page.rows.T).max(axis=1).sum() for page in encoder.encode_images(images)], rel=0.01)


def test_files_are_indexed_as_pictures(cli, page_model, write, tmp_path):
    picture = noise("in/a.png", 0)
    pdf = write_pdf(tmp_path / "in/b.pdf", [["Barn owls"], []])
    write("in/c.txt", "A page model cannot read this.")
    outcome = cli("index", "db", "docs", "in", "--model", page_model)
    assert (outcome.status, outcome.out) == (3, "Read 3 files: 3 encoded, 1 skipped. docs holds 3 documents.\n")
    hits = sorted(cli("search", "db", "docs", QUERY, "--json").objects, key=lambda hit: hit["id"])
    assert [hit["score"] for hit in hits] == exact(page_model, [picture, *(read_page(pdf, n).image for n in (1, 2))])
    assert (hits[2]["text"], hits[2]["payload"]) == (None, {"file": str(pdf), "page": 2})

    noise("in/a.png", 1)
    assert "1 encoded, 2 unchanged" in cli("index", "db", "docs", "in").out
    explained = cli("search", "db", "docs", QUERY, "--group-by=file", "--explain", "--save=why.html")
    assert explained.out.count(", page ") == 2
    assert "data:image/" in Path("why.html").read_text(encoding="utf-8")

    Path("in").rename("moved")
    assert "has moved" in cli("search", "db", "docs", QUERY, "--explain").err


def test_images_are_added_and_explained_from_python(page_model):
    pictures = [noise("a.png", 0), noise("b.png", 1)]
    with LateIndex.create("db", "docs", page_model) as index:
        index.add(["path", "picture"], images=["a.png", pictures[1]])
        scores = {hit.id: hit.score for hit in index.search(QUERY)}
        explanation = index.explain(QUERY, "path", image="a.png")
    assert [scores["path"], scores["picture"]] == exact(page_model, pictures)
    assert explanation.score == pytest.approx(scores["path"], rel=1e-4)
    assert explanation.heat_map().tobytes() != pictures[0].tobytes()


def test_an_image_field_is_attached(cli, page_model):
    pictures = [noise("scans/a.png", 0), noise("outside.png", 1)]
    values = {1: "a.png", 2: base64.b64encode(Path("outside.png").read_bytes()).decode(), 3: "../outside.png"}
    with closing(connect("db")) as database:
        database.create("docs").upsert([Point(id, {"scan": value}) for id, value in values.items()])
    place = ("db", "docs", "--image-folder=scans")
    outcome = cli("attach", *place, "--image-field=scan", "--model", page_model)
    assert outcome.out == "Checked 3 documents: 2 encoded, 1 skipped.\n"
    assert "outside that folder" in outcome.err
    hits = sorted(cli("search", *place, QUERY, "--json", "--save=why.html").objects, key=lambda hit: hit["id"])
    assert [hit["score"] for hit in hits] == exact(page_model, pictures)
    assert "data:image/" in Path("why.html").read_text(encoding="utf-8")
    noise("scans/a.png", 2)
    assert "1 encoded" in cli("sync", *place).out
