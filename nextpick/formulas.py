"""Keeping text from running as a formula when a file that we wrote is opened in a spreadsheet."""

import re

# The apostrophe and spaces are here so that guarding can be undone exactly.
_RISKY = re.compile(r"(?!-[0-9.]+\Z)[=+\-@'\s]")


def is_risky(text: str) -> bool:
    return _RISKY.match(text) is not None


def guard(text: str) -> str:
    return f"'{text}" if is_risky(text) else text


def unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and is_risky(text[1:]) else text
