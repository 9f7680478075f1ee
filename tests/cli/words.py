"""Command lines for tests. A flag may not be given twice, so they are built from options."""

from support import TINY

NAMES = ("<script>alert(1)</script>", "=1+1", r"$\nope$ 走")


def tiny_flags(**options):
    """The flags of a tiny run, with `options` added or changed."""
    pairs = (TINY | options).items()
    return [word for name, value in pairs for word in (f"--{name.replace('_', '-')}", str(value))]
