"""Makes other people's text safe to print."""

import re

# Control codes but tab and line feed, overrides of writing direction, and surrogates, which UTF-8 cannot encode.
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    r"""Spells out whatever a terminal would obey, so ESC becomes `\x1b`. Tabs and line breaks stay.

    Rich's markup is a separate matter: put the result in a `rich.text.Text`.
    """
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
