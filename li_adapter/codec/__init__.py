"""Compresses token vectors, and scores queries against the result."""

import os

from li_adapter import _native
from li_adapter.errors import InputError

if _kernel := os.environ.get("LI_ADAPTER_KERNEL"):
    try:
        _native.use_kernel(_kernel.lower())
    except ValueError as error:
        raise InputError(f"LI_ADAPTER_KERNEL: {error}.") from None
