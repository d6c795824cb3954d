"""Switches off dependencies' telemetry. They read these variables on import, so the package imports this first."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
