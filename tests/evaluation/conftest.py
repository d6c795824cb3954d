"""Tiny models, and a made-up test collection."""

import json
import random
from types import SimpleNamespace

import numpy as np
import pytest
import tiny_models
from safetensors.numpy import load_file, save_file


@pytest.fixture(scope="session")
def late_model(tmp_path_factory):
    return tiny_models.write_stanford(tmp_path_factory.mktemp("late"), query_maxlen=4)


@pytest.fixture(scope="session")
def write_cross_encoder():
    def write(folder, labels=1):
        tiny_models.write_plain_bert(folder)
        weights = {f"bert.{key}": value for key, value in load_file(folder / "model.safetensors").items()}
        weights["classifier.weight"] = np.random.default_rng(0).normal(size=(labels, tiny_models.HIDDEN)).astype("f4")
        weights["classifier.bias"] = np.zeros(labels, "f4")
        save_file(weights, folder / "model.safetensors")
        config = json.loads((folder / "config.json").read_text())
        config |= {"architectures": ["BertForSequenceClassification"], "id2label": dict(enumerate("abc"[:labels]))}
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    return write


@pytest.fixture(scope="session")
def cross_model(tmp_path_factory, write_cross_encoder):
    return str(write_cross_encoder(tmp_path_factory.mktemp("cross")))


@pytest.fixture(scope="session")
def judged(tmp_path_factory):
    """Each query has words of one document, which is highly relevant. Others are judged at random."""
    generator = random.Random(0)
    words = [word for word in tiny_models.VOCABULARY if word.isalpha() and len(word) > 2]
    texts = {f"d{number}": " ".join(generator.sample(words, 12)) for number in range(60)}
    texts["twin"] = texts["d0"]
    queries, grades = {}, {}
    for number in range(12):
        queries[f"q{number}"] = " ".join([*texts[f"d{number}"].split()[:2], *generator.sample(words, 4)])
        grades[f"q{number}"] = {id: generator.randint(0, 1) for id in generator.sample(list(texts), 8)}
        grades[f"q{number}"][f"d{number}"] = 2
    queries["q11"] = "zzzz"  # BM25 finds nothing
    folder = tmp_path_factory.mktemp("judged")
    records = [json.dumps({"_id": id, "text": text}) for id, text in {**queries, "unjudged": "tea"}.items()]
    (folder / "queries.jsonl").write_text("\n".join(records))
    rows = [f"{query} 0 {id} {grade}" for query, graded in grades.items() for id, grade in graded.items()]
    (folder / "qrels").write_text("\n".join(rows))
    files = ["--queries", str(folder / "queries.jsonl"), "--qrels", str(folder / "qrels")]
    return SimpleNamespace(texts=texts, queries=queries, grades=grades, files=files)
