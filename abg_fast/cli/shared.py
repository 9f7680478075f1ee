"""What the commands that read videos have in common."""

import logging
from dataclasses import replace

from abg_fast.data import Domain, ReadOptions
from abg_fast.training.world import own_device

log = logging.getLogger("abg_fast")


def on_device(read: ReadOptions, device: str | None) -> ReadOptions:
    """Extract where the model runs, unless told otherwise."""
    return replace(read, backbone_device=own_device(read.backbone_device or device))


def exit_status(*domains: Domain | None) -> int:
    """1 if any video was left out."""
    skipped = sum(len(domain.skipped) for domain in domains if domain is not None)
    if skipped:
        log.warning("Videos left out because they could not be read: %d, listed above.", skipped)
    return int(skipped > 0)
