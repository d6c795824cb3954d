"""Runs every script in examples/ and the README's Python, with the real models."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.sample_pdfs import write_pdf

ROOT = Path(__file__).parent.parent
ARGUMENTS = {"search_pdfs.py": [".", "What do owls eat?"]}
EXPECTED = {
    "attach.py": r"^Refunds.*\nBehind by 1; a sync encodes 1\.\nGift cards.*\n\['help'\]",
    "quickstart.py": r"^0\.\d+ lapsang(?s:.*)from China: longjing",
    "search_pdfs.py": r"birds\.pdf, page 2\nSaved page\.png",
}
NOT_RUN = "<!-- needs a server -->"  # on the line before a README block that cannot run alone


def run_python(*arguments, folder):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        capture_output=True,
        encoding="utf-8",
        env=os.environ | {"PYTHONUTF8": "1"},
        timeout=900,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda script: script.name)
def test_example(script, tmp_path):
    write_pdf(tmp_path / "birds.pdf", [["Herons wait beside the river"], ["Barn owls hunt voles at dusk"]])
    printed = run_python(script, *ARGUMENTS.get(script.name, ()), folder=tmp_path)
    assert re.search(EXPECTED.get(script.name, r"\S"), printed), printed


def test_readme(tmp_path):
    """The blocks run in order as one program, as a reader would paste them."""
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    blocks = re.findall(rf"^({NOT_RUN}\n)?```python\n(.*?)^```", readme, re.MULTILINE | re.DOTALL)
    for _, code in blocks:
        compile(code, "README.md", "exec")
    runnable = [code for marked, code in blocks if not marked]
    assert runnable
    run_python("-c", "\n".join(runnable), folder=tmp_path)
