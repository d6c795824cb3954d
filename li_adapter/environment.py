"""Sets variables that dependencies read on import, so the package imports this first."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

# People write a huge timeout for "never", but past 24 days the hub's HTTP client overflows and cannot connect.
_LONGEST_TIMEOUT = 2_000_000
for _name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
    if (_seconds := os.environ.get(_name, "")).isdecimal() and int(_seconds) > _LONGEST_TIMEOUT:
        os.environ[_name] = str(_LONGEST_TIMEOUT)
