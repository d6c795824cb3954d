"""Stand-ins for an application's embedders, and a tiny model."""

import os
from contextlib import closing

import pytest
import tiny_models

from li_adapter import LateIndex

os.environ["LANGSMITH_TRACING_V2"] = "false"  # it outranks LangSmith's other switches


@pytest.fixture(scope="session")
def word_model(tmp_path_factory):
    """Scores a text highest against those that share its words."""
    return tiny_models.write_stanford(tmp_path_factory.mktemp("model"), query_maxlen=4)  # fill would be noise


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def memory_client():
    from qdrant_client import QdrantClient

    with closing(QdrantClient(":memory:")) as client:
        yield client


@pytest.fixture
def created_index(tmp_path, word_model):
    with LateIndex.create(tmp_path / "created", "docs", word_model, threads=1) as index:
        yield index
