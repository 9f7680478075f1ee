"""Sizes: rounding them, and byte counts as people write them."""

import re

from abg_fast.errors import InputError

_PREFIXES = "kmgt"


def ceil_div(total: int, step: int) -> int:
    return (total + step - 1) // step


def round_up(total: int, step: int) -> int:
    return ceil_div(total, step) * step


def parse_bytes(text: str) -> int:
    """Read "4GiB", "512 MB", "1.5G" or "1000000". A bare prefix is binary."""
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(ib|b)?|b)?\s*", text.lower())
    if not match:
        raise InputError(f'"{text}" is not a size: write it like 4GiB or 512MiB')
    number, prefix, unit = match.groups()
    power = _PREFIXES.index(prefix) + 1 if prefix else 0
    return int(float(number) * (1000 if unit == "b" else 1024) ** power)


def format_bytes(count: int) -> str:
    power = min(max(int(count).bit_length() - 1, 0) // 10, len(_PREFIXES))
    return f"{count / 1024**power:.1f} {_PREFIXES[power - 1].upper()}iB" if power else f"{count} bytes"
