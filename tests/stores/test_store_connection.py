"""URLs, keys, versions and retries, against stand-in servers."""

import logging
import socket
import traceback
from contextlib import closing, contextmanager

import pytest
from faults import http_stub
from qdrant_client import QdrantClient
from servers import HOST

from li_adapter.errors import InputError, StoreError
from li_adapter.stores import connect, retries
from li_adapter.stores.connection import parse_url

KEY = "s3cret-Key"
CURRENT = 200, {"title": "qdrant", "version": "1.19.0"}, {}


@pytest.fixture
def pauses(monkeypatch):
    """Records the waits between tries, and skips them."""
    recorded = []
    monkeypatch.setattr(retries, "sleep", recorded.append)
    return recorded


@contextmanager
def refusing_port():
    with socket.socket() as reserved:
        reserved.bind((HOST, 0))
        yield reserved.getsockname()[1]


def assert_hides_key(error):
    assert KEY not in "".join(traceback.format_exception(error)) + repr(error)
    assert error.__cause__ is error.__context__ is None


@pytest.mark.parametrize(
    ("url", "clean", "key", "grpc_port"),
    [
        ("http://q.invalid:6333/", "http://q.invalid:6333", None, 6334),
        ("HTTPS://k%2F1@q.invalid", "https://q.invalid:6333", "k/1", 6334),
        ("https://user:k@q.invalid:443", "https://q.invalid:443", "k", None),
        ("http://[2001:db8::1]:7000?api_key=k", "http://[2001:db8::1]:7000", "k", None),
        ("http://q.invalid:6333/qdrant/", "http://q.invalid:6333/qdrant", None, None),
    ],
)
def test_urls_are_parsed(url, clean, key, grpc_port):
    address, found = parse_url(url)
    assert (str(address), found, address.standard_grpc_port) == (clean, key, grpc_port)


@pytest.mark.parametrize(
    "url", ["http://", f"http://q.invalid:{KEY}", f"http://{KEY}/x@q.invalid", f"http://q.invalid?token={KEY}"]
)
def test_a_malformed_url_is_not_quoted(url):
    with pytest.raises(InputError, match="malformed") as caught:
        parse_url(url)
    assert_hides_key(caught.value)


def test_bad_options_are_named():
    with http_stub(lambda *_: CURRENT) as url:
        for options, named in [
            ({"timeout": -1}, "timeout"),
            ({"shard_key": 1.5}, "shard_key"),
            ({"prefer_grpc": True}, "grpc_port"),
            ({"api_key": KEY + "\n"}, "line break"),
            ({"verify": "absent.pem"}, "absent.pem"),
            ({"apikey": KEY}, "apikey"),
        ]:
            with pytest.raises(InputError, match=named) as caught:
                connect(url, **options)
            assert KEY not in str(caught.value)
    with pytest.raises(InputError, match="local mode"):
        connect(QdrantClient(":memory:"), shard_key="a")


def test_an_unreachable_server_is_named_after_bounded_retries(pauses):
    with refusing_port() as port, pytest.raises(StoreError, match=f"{HOST}:{port} is unreachable") as caught:
        connect(f"http://{KEY}@{HOST}:{port}")
    assert len(pauses) == len(retries.BACKOFF_SECONDS)
    assert_hides_key(caught.value)


def test_rest_is_used_when_grpc_does_not_answer():
    def answer(path, _):
        return CURRENT if path == "/" else (200, {"result": {"exists": True}}, {})

    with http_stub(answer) as url, refusing_port() as port:
        with closing(connect(url, grpc_port=port)) as database:
            assert database.exists("docs")
        with pytest.raises(StoreError, match="closed"):
            database.exists("docs")
        with pytest.raises(StoreError, match=f"gRPC on port {port}"):
            connect(url, grpc_port=port, prefer_grpc=True, timeout=1)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((200, {"title": "qdrant", "version": "1.16.3"}, {}), r"1\.16\.3.*1\.17 or later"),
        ((200, "<html>", {}), "URL is Qdrant's"),
        ((200, {"hello": 1}, {}), "URL is Qdrant's"),
        ((404, "nothing here", {}), "URL is Qdrant's"),
    ],
)
def test_an_old_or_foreign_server_is_refused(answer, message):
    with http_stub(lambda *_: answer) as url, pytest.raises(StoreError, match=message):
        connect(url)


def test_a_key_reaches_the_server_and_nothing_else(caplog):
    caplog.set_level(logging.DEBUG)
    with http_stub(lambda _, headers: (401, f"Unknown key {headers['api-key']}", {})) as url:
        client = QdrantClient(url, headers={"api-key": KEY}, check_compatibility=False)
        for location, key in ((url, KEY), (url.replace("//", f"//{KEY}@"), None), (client, None)):
            with pytest.raises(StoreError, match=r"Unknown key \*\*\*.*API key is missing or wrong") as caught:
                connect(location, api_key=key)
            assert_hides_key(caught.value)
    assert caplog.text
    assert KEY not in caplog.text


def test_rate_limits_are_waited_out_but_not_for_ever(pauses):
    throttled = 429, {"status": {"error": "Slow down"}}, {"Retry-After": 20}
    answers = iter([throttled] * 5 + [(503, "", {}), (429, "", {}), CURRENT])
    with http_stub(lambda *_: next(answers, throttled)) as url, closing(connect(url)) as database:
        assert [20 <= pause <= 25 for pause in pauses] == [True] * 5 + [False] * 2
        pauses.clear()
        with pytest.raises(StoreError, match="rate limit"):
            database.exists("docs")
    assert len(pauses) == retries.MAX_THROTTLED_SECONDS // 20
