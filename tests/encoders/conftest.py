import pytest

from tests import tiny_models

WRITERS = {
    "stanford": tiny_models.write_stanford,
    "stanford-attending": lambda folder: tiny_models.write_stanford(
        folder, attend_to_mask_tokens=True, mask_punctuation=False, query_maxlen=24, query_token_id="[unused1]"
    ),
    "pylate": tiny_models.write_pylate,
    "pylate-modernbert": lambda folder: tiny_models.write_pylate(
        folder, modern=True, do_query_expansion=False, prompts={"query": "find: "}
    ),
    "sentence-transformers": tiny_models.write_sentence_transformers,
}


@pytest.fixture(scope="package", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LI_ADAPTER_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("LI_ADAPTER_RUNTIME", raising=False)
        yield


@pytest.fixture(scope="session", params=WRITERS)
def any_layout(request, tmp_path_factory):
    return WRITERS[request.param](tmp_path_factory.mktemp(request.param))


@pytest.fixture
def stanford(tmp_path):
    return tiny_models.write_stanford(tmp_path / "stanford")


@pytest.fixture
def float32(monkeypatch):
    monkeypatch.setenv("LI_ADAPTER_RUNTIME", "float32")
