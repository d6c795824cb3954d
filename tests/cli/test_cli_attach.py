import os
import re
import shlex
import signal
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import servers

from li_adapter import LateIndex
from li_adapter.cli import build_parser, sync
from li_adapter.errors import StoreError
from li_adapter.stores import connect
from li_adapter.stores.base import Point
from li_adapter.stores.filters import has_id

ROOT = Path(__file__).parents[2]
TEXTS = {1: "green tea and water", 2: "oak tree in the forest", 3: "blue whale in the sea", 4: "old king and queen"}


@contextmanager
def application():
    with closing(connect("db")) as database:
        yield database.open("docs") if database.exists("docs") else database.create("docs")


def store(texts):
    with application() as collection:
        collection.upsert([Point(id, {"body": text, "updated": 1_700_000_000}) for id, text in texts.items()])


def collections():
    return sorted(path.name for path in Path("db").glob("docs*"))


@pytest.fixture
def attach(cli, model):
    store(TEXTS)
    return lambda *more: cli("attach", "db", "docs", "--model", model, *more)


@contextmanager
def watching(program, *arguments):
    """Yields the process, once its first pass is over."""
    command = [*program, "sync", *arguments, "--watch"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        watchdog = threading.Timer(120, process.kill)
        watchdog.start()
        try:
            assert "Checked" in process.stdout.readline()
            yield process
        finally:
            watchdog.cancel()
            process.kill()


def test_attach_search_sync_and_leave(attach, cli):
    assert attach().out == "Checked 4 documents: 4 encoded.\n"
    assert cli("search", "db", "docs", "whale").out.startswith(" 1. 3  ")
    store({1: "black coffee", 5: "red bird", 6: None})
    with application() as collection:
        collection.delete(has_id([2]))
    outcome = cli("sync", "db", "docs", "--changed-field=updated", "--max-rate=10000")
    assert (outcome.status, outcome.out) == (0, "Checked 5 documents: 2 encoded, 1 removed, 1 skipped.\n")
    assert outcome.err.startswith("warning: ")
    assert cli("index", "db", "docs", ROOT / "docs/files.md").refused("sync")
    assert cli("drop-tokens", "db", "docs").out == "Dropped docs__li.\n"
    assert collections() == ["docs"]
    assert cli("drop-tokens", "db", "docs").refused("No tokens")


def test_tokens_can_be_dropped_after_their_collection(attach, cli):
    attach()
    with closing(connect("db")) as database:
        database.drop("docs")
    assert cli("drop-tokens", "db", "docs").status == 0
    assert collections() == []


def test_a_dry_run_and_bad_options_write_nothing(attach):
    assert "field      body\n" in attach("--dry-run").out
    assert attach("--text-field=nope").refused("--text-field", "'body'")
    assert attach("--part=9/8").refused("part")
    assert attach("--part=half").refused("2/8", status=2)
    assert attach("--fixed-only").refused("--fixed-only needs --fixed")
    assert attach("--fixed=4", "--selector=absent.npz").refused("absent.npz")
    assert collections() == ["docs"]


def test_parts_share_the_work(attach, cli):
    store(dict.fromkeys(range(5, 21), "green tea"))
    attach("--part=1/2")
    (status,) = cli("status", "db", "docs", "--json").objects
    assert 0 < status["documents"] < 20
    cli("sync", "db", "docs", "--part=2/2")
    assert cli("status", "db", "docs", "--check").out.startswith("ok: 20 documents, 0 behind")


def test_other_settings_need_replace(attach, cli):
    attach()
    assert attach("--preset=compact").refused("Pass --replace")
    assert attach("--preset=compact", "--replace").status == 0
    assert collections() == ["docs", "docs__li2"]
    assert attach("--fixed=4", "--fixed-only", "--first-stage=multivector", "--replace").status == 0
    assert collections() == ["docs", "docs__li"]
    with LateIndex.open("db", "docs") as index:
        assert (index.status().preset, len(index.reconstruct(1))) == ("compact", 4)


def test_the_health_probe_follows_its_thresholds(attach, cli):
    def check(*options):
        return cli("status", "db", "docs", "--check", *options)

    attach()
    assert (check().status, check("--max-age=600").status, check("--max-age=0").status) == (0, 0, 1)
    store({1: "an edit, which counts do not show"})
    assert (check().status, check("--scan").status) == (0, 1)
    store({5: "red bird", 6: "old ship"})
    assert check().out.startswith("unhealthy (more than 0 behind): 4 documents, 2 behind, last sync ")
    assert (check("--max-behind=1").status, check("--max-behind=2").status) == (1, 0)
    (described,) = check("--json", "--scan").objects
    assert (described["healthy"], described["backlog"]["behind"]) == (False, 3)
    assert cli("status", "db", "docs").status == 0


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_watch_stops_on_sigterm_without_finishing_its_pause(attach, program):
    attach()
    with watching(program, "db", "docs", "--interval=3600") as process:
        process.terminate()
        assert process.wait() == 0
        assert process.stdout.read().endswith(" Stopped.\n")


def test_watch_carries_on_after_failures(attach, cli, monkeypatch):
    attach()
    store({5: "red bird"})
    real, passes = LateIndex.sync, []

    def flaky(index, **options):
        passes.append(1)
        if len(passes) <= 2:
            raise StoreError("Qdrant is unreachable.")
        report = real(index, **options)
        signal.raise_signal(signal.SIGINT)
        return report

    monkeypatch.setattr(LateIndex, "sync", flaky)
    monkeypatch.setattr(sync, "_FIRST_RETRY_SECONDS", 0.01)
    outcome = cli("sync", "db", "docs", "--watch")
    assert (outcome.status, outcome.err.count("unreachable")) == (0, 2)
    assert "1 encoded" in outcome.out


def test_watch_survives_a_real_outage_and_ends_despite_a_hung_server(cli, model, program, tmp_path, monkeypatch):
    from qdrant_client import models

    monkeypatch.setenv("QDRANT_API_KEY", "the-key")
    with servers.Node(tmp_path / "node", service__api_key="the-key") as node, closing(node.client()) as client:

        def put(id):
            client.upsert("docs", [models.PointStruct(id=id, vector={}, payload={"body": TEXTS[id]})])

        client.create_collection("docs", vectors_config={})
        put(1)
        place = (node.url, "docs", f"--grpc-port={node.grpc_port}")
        assert cli("attach", *place, "--model", model).status == 0
        with watching(program, *place, "--interval=0.2") as process:
            node.kill()
            assert "Trying again" in process.stdout.readline()
            node.start()
            put(2)
            assert any("1 encoded" in line for line in process.stdout)
            node._process.send_signal(signal.SIGSTOP)
            time.sleep(1)
            process.terminate()
            assert process.wait() == 0
            assert "without waiting" in process.stdout.read()
            node._process.send_signal(signal.SIGCONT)
        monkeypatch.delenv("QDRANT_API_KEY")
        assert cli("status", *place).refused("QDRANT_API_KEY")


def test_the_compose_file_and_the_manual_use_real_flags():
    import yaml

    commands = [yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]["sync"]["command"]]
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for block in re.findall(
            r"^```(?:sh|bash)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
        ):
            lines = re.findall(r"^li-adapter (.*?)(?: [|>] .*)?$", block.replace("\\\n", " "), re.MULTILINE)
            commands += [shlex.split(line, comments=True) for line in lines]
    for command in commands:
        assert build_parser().parse_args(command).run
