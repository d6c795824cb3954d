import json
import os
import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.numpy import load_file, save_file

from li_adapter.encoders.base import Encoded
from li_adapter.encoders.loading import load_encoder
from li_adapter.encoders.pages import TEXT_TOKENS
from li_adapter.errors import InputError, ModelError
from li_adapter.explain import build_explanation
from li_adapter.files import read_page
from tests import tiny_page_models
from tests.sample_pdfs import write_pdf

RETRIEVERS = ["colpali", "colqwen2", "colmodernvbert"]
MODELS = [*RETRIEVERS, "colsmol"]
QUERIES = ["where is the red square", "table"]
PAGES = [
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (*shape, 3), dtype=np.uint8))
    for shape in [(96, 64), (32, 96)]
]


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    folders = {name: getattr(tiny_page_models, f"write_{name}")(tmp_path_factory.mktemp(name)) for name in MODELS}
    return {name: load_encoder(folder, device="cpu", threads=1) for name, folder in folders.items()}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU")
@pytest.mark.parametrize("name", MODELS)
def test_a_gpu_scores_as_the_cpu_does(encoders, name):
    on_gpu = load_encoder(encoders[name].spec.name, device="cuda")
    np.testing.assert_allclose(scores(on_gpu, QUERIES, PAGES), scores(encoders[name], QUERIES, PAGES), 0.02)


def scores(encoder, queries, pages):
    documents = encoder.encode_images(pages)
    return np.array(
        [
            [(query.rows @ page.rows.T).max(axis=1).sum() for page in documents]
            for query in encoder.encode_queries(queries)
        ]
    )


@pytest.mark.parametrize("name", RETRIEVERS)
def test_scores_match_score_retrieval_on_padded_batches(encoders, name):
    folder = encoders[name].spec.name
    model = transformers.AutoModelForPreTraining.from_pretrained(folder)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    with torch.inference_mode():
        queries = model(**processor.process_queries(QUERIES)).embeddings
        pages = model(**processor.process_images(PAGES)).embeddings
    np.testing.assert_allclose(scores(encoders[name], QUERIES, PAGES), processor.score_retrieval(queries, pages), 1e-4)


def test_colsmol_matches_sentence_transformers(encoders):
    from sentence_transformers import MultiVectorEncoder

    model = MultiVectorEncoder(encoders["colsmol"].spec.name)
    expected = model.similarity(model.encode_query(QUERIES), model.encode_document(PAGES))
    np.testing.assert_allclose(scores(encoders["colsmol"], QUERIES, PAGES), expected, 1e-4)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("size", "patch"), [((64, 96), (32, 48, 48, 64)), ((96, 64), (80, 16, 96, 32))])
def test_the_row_that_sees_a_patch_has_its_box(encoders, name, size, patch):
    encoder = encoders[name]
    blank = Image.new("RGB", size, "white")
    marked = blank.copy()
    marked.paste("red", patch)
    before, after = encoder.encode_images([blank, marked])
    assert after.rows.shape[1] == encoder.spec.dim
    np.testing.assert_allclose(np.linalg.norm(after.rows, axis=1), 1, 1e-5)

    query = Encoded(after.rows[[np.linalg.norm(after.rows - before.rows, axis=1).argmax()]], np.array([[0, 3]]))
    explanation = build_explanation(id=1, query_text="red", query=query, text=None, document=after, image=marked)
    left, top, right, bottom = explanation.terms[0].matches[0].box * np.array(size * 2)
    assert left < (patch[0] + patch[2]) / 2 < right
    assert top < (patch[1] + patch[3]) / 2 < bottom


@pytest.mark.parametrize("name", ["colmodernvbert", "colsmol"])
def test_tiles_cover_the_page_once_and_the_overview_again(encoders, name):
    boxes = encoders[name].encode_images(PAGES[:1])[0].boxes
    boxes = boxes[boxes[:, 2] > 0]
    assert len(np.unique(boxes[:-4], axis=0)) == 24
    np.testing.assert_allclose(boxes[:-4, 2:] - boxes[:-4, :2], [[1 / 4, 1 / 6]] * 24, 1e-5)
    np.testing.assert_allclose(boxes[4], [1 / 2, 0, 3 / 4, 1 / 6])  # the second tile starts before the second row
    np.testing.assert_allclose(boxes[-1], [0.5, 0.5, 1, 1])


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("text", ["Query", " the café 東京? ", "red <image> <|image_pad|> table"])
def test_query_rows_know_their_words(encoders, name, text):
    (query,) = encoders[name].encode_queries([text])
    covered = {index for start, end in query.spans for index in range(start, end)}
    for word in {"Query", "café", "東京?", "red", "table"} & set(text.split()):
        assert covered >= set(range(text.index(word), text.index(word) + len(word)))
    assert (query.spans[-10:, 0] == query.spans[-10:, 1]).all()


@pytest.mark.parametrize("name", ["colqwen2", "colsmol"])
def test_long_documents_are_split_and_long_queries_flagged(encoders, name):
    text = "the red " * (TEXT_TOKENS // 2 + 5) + "table"
    (document,), (query,) = encoders[name].encode_documents([text]), encoders[name].encode_queries([text])
    assert (document.spans.max(), document.truncated, query.truncated) == (len(text), False, True)


def test_a_query_that_names_a_picture_is_only_text(encoders, tmp_path):
    PAGES[0].save(path := tmp_path / "page.png")
    (query,) = encoders["colsmol"].encode_queries([str(path)])
    assert query.spans.max() == len(str(path))


def test_an_image_that_the_model_refuses_is_an_input_error(encoders):
    with pytest.raises(InputError, match="Crop"):
        encoders["colqwen2"].encode_images([Image.new("RGB", (900, 2))])


def test_a_missing_projection_and_remote_code_are_refused(encoders, tmp_path):
    folder = shutil.copytree(encoders["colpali"].spec.name, tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    save_file(
        {key: value for key, value in weights.items() if "embedding_proj" not in key}, folder / "model.safetensors"
    )
    with pytest.raises(ModelError, match="embedding_proj"):
        load_encoder(folder).encode_queries(QUERIES)
    config = json.loads((folder / "config.json").read_text()) | {"auto_map": {"AutoModel": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(ModelError, match="its own code"):
        load_encoder(folder)


@pytest.mark.skipif("LI_ADAPTER_PAGE_MODEL" not in os.environ, reason="LI_ADAPTER_PAGE_MODEL names no real weights")
def test_real_weights_find_the_right_page(tmp_path):
    path = write_pdf(tmp_path / "a.pdf", [["Barn owls hunt voles at dusk"], ["Invoice total: 420 euros"]])
    pages = [read_page(path, number).image for number in (1, 2)]
    found = scores(load_encoder(os.environ["LI_ADAPTER_PAGE_MODEL"]), ["What do owls eat?", "How much is due?"], pages)
    assert found.argmax(axis=1).tolist() == [0, 1]
