"""Reading the videos and features that users have, and drawing batches from them."""

from abg_fast.data.classes.matching import align, class_names_of
from abg_fast.data.classes.pooling import pool
from abg_fast.data.footprint import files_read
from abg_fast.data.options import ReadOptions
from abg_fast.data.reading import Part, read_domain, read_domains
from abg_fast.data.summary import describe, examine
from abg_fast.domains.backbone import Backbone
from abg_fast.domains.batches import Batch, BatchStream
from abg_fast.domains.domain import Domain
from abg_fast.domains.wild import wild_videos

__all__ = [
    "Backbone",
    "Batch",
    "BatchStream",
    "Domain",
    "Part",
    "ReadOptions",
    "align",
    "class_names_of",
    "describe",
    "examine",
    "files_read",
    "pool",
    "read_domain",
    "read_domains",
    "wild_videos",
]
