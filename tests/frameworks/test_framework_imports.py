"""What importing a wrapper does, each in a process of its own."""

import subprocess
import sys

import pytest

WITHOUT_NETWORK = """
import os, sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        os.write(2, f"{event} {arguments}".encode())
        os._exit(1)  # an exception could be swallowed

sys.addaudithook(refuse)
import li_adapter.langchain, li_adapter.llamaindex
assert "torch" not in sys.modules
"""


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


@pytest.mark.parametrize(("extra", "package"), [("langchain", "langchain_core"), ("llamaindex", "llama_index")])
def test_a_missing_extra_gives_its_install_command(extra, package):
    error = run(f"import sys; sys.modules[{package!r}] = None; import li_adapter.{extra}").stderr.splitlines()[-1]
    assert "MissingExtraError" in error
    assert f'pip install ".[{extra}]"' in error


def test_importing_is_silent_and_stays_off_the_network():
    done = run(WITHOUT_NETWORK)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
