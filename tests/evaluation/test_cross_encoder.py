"""The cross-encoder, alone and as a search's last stage."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny_models
import torch

from li_adapter import LateIndex, LateIndexError
from li_adapter.encoders.cross import cross_scores

TEXTS = ["green tea with milk", "", "the oak tree in the forest", "a whale in the ocean", "the king"]


@pytest.mark.parametrize(("runtime", "tolerance"), [("float32", 1e-4), ("", 0.1)])
def test_agrees_with_sentence_transformers_and_prints_nothing(
    tmp_path, write_cross_encoder, monkeypatch, capfd, runtime, tolerance
):
    from sentence_transformers import CrossEncoder

    monkeypatch.setenv("LI_ADAPTER_RUNTIME", runtime)
    scores = cross_scores(write_cross_encoder(tmp_path), "cpu", "green tea", TEXTS)
    assert capfd.readouterr() == ("", "")
    reference = CrossEncoder(str(tmp_path), device="cpu", activation_fn=torch.nn.Identity())
    assert scores == pytest.approx(reference.predict([("green tea", text) for text in TEXTS]), abs=tolerance)
    assert len(set(scores)) == len(TEXTS)


def test_a_long_text_is_read_to_its_end(cross_model):
    start = "tea " * 3 * tiny_models.POSITIONS
    endings = [f"{word} " * tiny_models.POSITIONS for word in ("oak", "whale", "king", "piano", "river", "bread")]
    (alone,) = cross_scores(cross_model, "cpu", "tea", [start])
    short = cross_scores(cross_model, "cpu", "tea", endings)
    assert max(short) > alone + 0.2
    assert max(cross_scores(cross_model, "cpu", "tea", [start + 2 * ending for ending in endings])) > alone + 0.1


def test_a_query_is_never_cut(cross_model):
    cross_scores(cross_model, "cpu", "tea", ["oak"])
    with pytest.raises(LateIndexError, match="query is over the 64 tokens"):
        cross_scores(cross_model, "cpu", "tea " * 70, ["oak"])


def test_scores_depend_on_neither_neighbours_nor_threads(cross_model):
    with ThreadPoolExecutor(8) as pool:
        apart = list(pool.map(lambda text: cross_scores(cross_model, "cpu", "tea", [text])[0], TEXTS * 4))
    assert apart == cross_scores(cross_model, "cpu", "tea", TEXTS) * 4


@pytest.mark.parametrize("write", [tiny_models.write_plain_bert, tiny_models.write_stanford])
def test_a_model_without_a_trained_head_is_refused(tmp_path, write, capfd):
    with pytest.raises(LateIndexError, match=r"no trained classifier\.bias, so its scores would be random"):
        cross_scores(write(tmp_path), "cpu", "tea", TEXTS)
    assert capfd.readouterr() == ("", "")


def test_other_unusable_models_are_refused(tmp_path, write_cross_encoder, cross_model):
    (write_cross_encoder(tmp_path / "wordless") / "tokenizer.json").unlink()
    write_cross_encoder(tmp_path / "classifier", labels=3)
    for name, message in {"wordless": "lacks", "classifier": "3 labels", "absent": "no model folder"}.items():
        with pytest.raises(LateIndexError, match=message):
            cross_scores(tmp_path / name, "cpu", "tea", TEXTS)
    with pytest.raises(LateIndexError, match="name or a folder"):
        cross_scores(True, "cpu", "tea", TEXTS)
    with pytest.raises(LateIndexError, match="Cannot use the device"):
        cross_scores(cross_model, "abacus", "tea", TEXTS)


def test_a_models_own_code_is_not_run(tmp_path, write_cross_encoder):
    folder = write_cross_encoder(tmp_path)
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.C", "AutoModelForSequenceClassification": "own.M"}}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | own))
    with pytest.raises(LateIndexError, match="Cannot load"):
        cross_scores(folder, "cpu", "tea", TEXTS)
    assert not (tmp_path / "ran").exists()


def test_orders_a_search_and_leaves_score_alone(tmp_path, late_model, cross_model, judged):
    with LateIndex.create(tmp_path, "docs", late_model, device="cpu") as index:
        index.add(list(judged.texts), list(judged.texts.values()))
        first = index.search("green tea", 8)
        hits = index.search("green tea", 3, cross_encoder=cross_model, cross_depth=8)

    scores = cross_scores(cross_model, "cpu", "green tea", [hit.text for hit in first])
    expected = sorted(zip(scores, first, strict=True), key=lambda pair: -pair[0])[:3]
    assert [(hit.id, hit.score, hit.cross_score) for hit in hits] == [(h.id, h.score, s) for s, h in expected]
    assert first[0].cross_score is None
