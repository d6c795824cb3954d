"""Coverage-guided fuzzing of a parser. run.sh starts this with native/ built under sanitizers.

Usage: fuzz.py MODULE TARGET CORPUS [libFuzzer's options]
"""

import importlib.util
import sys
from pathlib import Path

import atheris

module, name, corpus, *options = sys.argv[1:]
spec = importlib.util.spec_from_file_location("li_adapter._native", module)
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[spec.name])

with atheris.instrument_imports(include=["li_adapter"], enable_loader_override=False):
    import parsers

target = parsers.TARGETS[name]
Path(corpus).mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(parsers.seeds(target)):
    Path(corpus, f"seed-{number}").write_bytes(seed)
atheris.Setup([sys.argv[0], corpus, *options], target)
atheris.Fuzz()
