import base64
import random
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from li_adapter.errors import DamagedIndexError, InputError, MissingCollectionError, StoreError
from li_adapter.stores import connect, embedded, shard_files
from li_adapter.stores.base import Point, Record, Sparse
from li_adapter.stores.filters import has_id


@pytest.fixture
def database(tmp_path):
    with closing(connect(tmp_path)) as database:
        yield database


def run_and_die(folder, script):
    """Runs a script in a process that ends as if killed: at `die()`, or after its last line."""
    prelude = (
        "import os, shutil, sys; from li_adapter.stores import connect, shard_files\n"
        "from li_adapter.stores.base import *\n"
        "def die(*_, **__): os._exit(9)\n"
        "database = connect(sys.argv[1])\n"
    )
    done = subprocess.run([sys.executable, "-c", f"{prelude}{script}\ndie()", folder], capture_output=True, text=True)
    assert done.returncode == 9, done.stderr


def bytes_on_disk(folder):
    return sum(file.stat().st_blocks * 512 for file in folder.rglob("*"))


@pytest.mark.parametrize(
    "location",
    ["host.invalid:1234", "localhost", "192.0.2.1", "[2001:db8::1]:1234", "grpc://host.invalid", ":memory:", "", None],
)
def test_an_address_never_becomes_a_folder(location):
    with pytest.raises(InputError):
        connect(location)


def test_misplaced_options_and_locations_are_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="is a file"):
        connect(tmp_path / "file")
    with pytest.raises(InputError, match="address"):
        connect(Path("http://host.invalid"))
    with pytest.raises(InputError, match="shard_key"):
        connect(tmp_path, shard_key="a")
    with pytest.raises(InputError, match="grpc_port"):
        connect(tmp_path, grpc_port=1)


def test_a_local_mode_folder_is_recognised(tmp_path):
    from qdrant_client import QdrantClient

    QdrantClient(path=str(tmp_path)).close()
    with pytest.raises(InputError, match="local mode"):
        connect(tmp_path)


def test_looking_for_a_collection_creates_nothing(tmp_path):
    database = connect(tmp_path / "new")
    with pytest.raises(MissingCollectionError):
        database.open("docs")
    database.drop("docs")
    assert not list(tmp_path.iterdir())


def test_someone_elses_subfolder_is_left_alone(database, tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "notes.txt").touch()
    with pytest.raises(StoreError, match="not a collection"):
        database.create("docs")
    database.drop("docs")
    assert (tmp_path / "docs" / "notes.txt").exists()


def test_one_opener_at_a_time(database, tmp_path):
    collection = database.create("docs")
    assert database.open("docs") is collection
    with closing(connect(tmp_path)) as other:
        for request in (other.open, other.drop):
            with pytest.raises(StoreError, match="locked"):
                request("docs")
        database.close()
        with pytest.raises(StoreError, match="closed"):
            collection.count()
        assert other.open("docs").count() == 0


def test_a_damaged_collection_is_reported_and_can_be_dropped(database, tmp_path):
    with closing(connect(tmp_path)) as other:
        other.create("docs")
    (tmp_path / "docs" / "edge_config.json").write_text("{")
    with pytest.raises(DamagedIndexError, match="cannot be loaded"):
        database.open("docs")
    database.drop("docs")
    assert database.create("docs").count() == 0


def test_writes_survive_a_kill_and_qdrant_client_is_never_imported(database, tmp_path):
    script = """
from li_adapter.stores.filters import has_id, to_json
docs = database.create("docs")
docs.upsert([Point(n, {"v": 1, "pad": "x" * 20_000}, Sparse([1], [1.0])) for n in range(200)])
docs.optimize()
docs.upsert([Point(n, {"v": 2, "pad": "x" * 20_000}, Sparse([2], [1.0])) for n in range(100, 300)])
docs.update_payloads([Record(0, {"v": 3})])
docs.delete(to_json(has_id([1])))
assert "qdrant_client" not in sys.modules
"""
    run_and_die(tmp_path, script)
    docs = database.open("docs")
    versions = {record.id: record.payload["v"] for record in docs.fetch(range(300), ["v"])}
    assert versions == {0: 3} | dict.fromkeys(range(2, 100), 1) | dict.fromkeys(range(100, 300), 2)
    assert len(docs.search([Sparse([2], [1.0])], 999)[0].ids) == 200


@pytest.mark.parametrize(
    "script",
    [
        "shard_files.json.dump = die; database.create('docs')",
        "database.create('docs'); shutil.rmtree = lambda path, **_: path.exists() and die(); database.drop('docs')",
    ],
    ids=["create", "drop"],
)
def test_a_kill_leaves_no_half_collection(database, tmp_path, script):
    run_and_die(tmp_path, script + "; sys.exit()")
    assert not database.exists("docs")
    assert database.create("docs").count() == 0
    assert [path.name for path in tmp_path.iterdir() if path.is_dir()] == ["docs"]


@pytest.mark.skipif(sys.platform == "win32", reason="counts disk blocks")
def test_disk_use_follows_the_data(database, tmp_path):
    blob = base64.b64encode(random.Random(0).randbytes(7500)).decode()
    docs = database.create("docs")
    docs.upsert([Point(number, {"blob": blob}, Sparse([number], [1.0])) for number in range(1500)])
    docs.optimize()
    assert bytes_on_disk(tmp_path) < 1500 * len(blob) + 4e6
    docs.delete(has_id(range(1000)))
    docs.optimize()
    assert bytes_on_disk(tmp_path) < 500 * len(blob) + 4e6


def test_points_are_indexed_unasked_across_openings(tmp_path, monkeypatch):
    monkeypatch.setattr(embedded, "MAX_UNINDEXED", 500)
    unindexed = []
    for start in (0, 200, 400):
        with closing(connect(tmp_path)) as database:
            docs = database.open("docs") if start else database.create("docs")
            docs.upsert([Point(number, {}, Sparse([1, 2], [1.0, 1.0])) for number in range(start, start + 200)])
        unindexed.append(shard_files.unindexed_points(tmp_path / "docs"))
    assert unindexed == [200, 400, 0]


def test_a_nearly_full_disk_refuses_writes_but_not_deletes(database, tmp_path, monkeypatch):
    docs = database.create("docs")
    docs.upsert([Point(1, {}), Point(2, {})])
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=shard_files.SPARE_BYTES - 1))
    for write in (
        lambda: docs.upsert([Point(3, {})]),
        lambda: docs.update_payloads([Record(1, {"a": 1})]),
        lambda: docs.create_payload_index("a", {"type": "integer"}),
        lambda: database.create("other"),
        docs.optimize,
    ):
        with pytest.raises(StoreError, match="nearly full"):
            write()
    docs.delete(has_id([2]))
    assert docs.fetch([1, 2, 3]) == [Record(1, {})]
