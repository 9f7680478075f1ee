"""Reading the videos and features that users have, and drawing batches from them."""

from abg_fast.data.classes.matching import align, class_names_of
from abg_fast.data.options import ReadOptions
from abg_fast.data.reading import read_domain, read_domains
from abg_fast.data.summary import describe
from abg_fast.domains.backbone import Backbone
from abg_fast.domains.batches import Batch, BatchStream
from abg_fast.domains.domain import Domain

__all__ = [
    "Backbone",
    "Batch",
    "BatchStream",
    "Domain",
    "ReadOptions",
    "align",
    "class_names_of",
    "describe",
    "read_domain",
    "read_domains",
]
