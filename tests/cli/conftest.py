import json
import sys
from dataclasses import dataclass

import pytest

from li_adapter.cli import main
from tests import tiny_models


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def objects(self):
        return [json.loads(line) for line in self.out.splitlines()]

    def refused(self, *words, status=1):
        """Whether it failed with one line that has these words."""
        assert (self.status, self.out) == (status, ""), self
        assert self.err.startswith("error: ")
        assert self.err.count("\n") == 1
        return all(word in self.err for word in words)


@pytest.fixture(scope="session")
def cli_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """Its queries get no fill, whose random rows would drown their words."""
    return tiny_models.write_stanford(tmp_path_factory.mktemp("model"), query_maxlen=4)


@pytest.fixture(autouse=True)
def own_surroundings(cli_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("LI_ADAPTER_CACHE", str(cli_cache))
    monkeypatch.setenv("COLUMNS", "100")
    for name in ("LI_ADAPTER_RUNTIME", "QDRANT_API_KEY", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    """Runs a command in this process."""

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def program():
    """The start of a command line that runs in a process of its own."""
    return [sys.executable, "-m", "li_adapter"]


@pytest.fixture
def write(tmp_path):
    """Writes a text, or records as JSONL."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else "".join(f"{json.dumps(record)}\n" for record in content)
        path.write_text(text, encoding="utf-8")
        return path

    return write
