"""transformers fetches compiled kernels for any model whose loader does not say no."""

import pytest
import tiny_models
import tiny_page_models
from transformers import PreTrainedModel

from li_adapter.encoders.cross import cross_scores
from li_adapter.encoders.loading import load_encoder
from li_adapter.evaluation.systems import embedder


def encode(model):
    load_encoder(model, device="cpu").encode_queries(["tea"])


@pytest.mark.parametrize(
    ("write", "use"),
    [
        (tiny_models.write_stanford, encode),
        (tiny_page_models.write_colpali, encode),
        (tiny_page_models.write_colsmol, encode),
        (tiny_models.write_plain_bert, lambda model: embedder(model, "cpu", None)),
        (None, lambda model: cross_scores(model, "cpu", "tea", ["green tea"])),
    ],
)
def test_no_loader_asks_for_them(tmp_path, monkeypatch, write_cross_encoder, write, use):
    model, asked = (write or write_cross_encoder)(tmp_path), []
    monkeypatch.delenv("USE_HUB_KERNELS")
    monkeypatch.setenv("LI_ADAPTER_RUNTIME", "float32")
    monkeypatch.setattr(PreTrainedModel, "set_use_kernels", lambda _, wanted, *__: asked.append(wanted))
    use(model)
    assert asked == [False]
