"""Cutting a line into cells, and the headings that columns go by."""

import csv
import re

DELIMITERS = ",\t;|"

# Within a role, the earlier heading wins when several would give the same result.
PATH_HEADINGS = (
    "path", "videopath", "filepath", "file", "filename", "video", "videofile", "videoname", "vidname", "clip",
    "clippath", "clipname", "folder", "framedir",
)  # fmt: skip
ID_HEADINGS = ("videoid", "clipid", "youtubeid", "id", "name")
SEGMENT_ID_HEADINGS = ("narrationid", "segmentid", "uid")
LABEL_HEADINGS = (
    "label", "labels", "class", "classes", "classname", "labelname", "category", "action", "tag", "target",
    "labelid", "classid", "classindex",
)  # fmt: skip
COUNT_HEADINGS = ("count", "frames", "numframes", "totalframes", "framecount")
DURATION_HEADINGS = ("duration", "durationsec", "durations", "durationseconds")
# Facts about a video that the published tables give, and that are never its class.
METADATA_HEADINGS = (
    "index", "unnamed:0", "participantid", "narrationtimestamp", "iscc", "url", "fps", "width", "height",
    "resolution", *DURATION_HEADINGS,
)  # fmt: skip


def cells(text: str, delimiter: str) -> list[str]:
    """The stripped cells of one line of a table."""
    if '"' not in text:
        return [cell.strip() for cell in text.split(delimiter)]
    return [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))]


def widest_cells(text: str) -> tuple[list[str], str]:
    """The cells of a line, and the delimiter that gives the most of them."""
    return max(((cells(text, delimiter), delimiter) for delimiter in DELIMITERS), key=lambda cut: len(cut[0]))


def heading(cell: str) -> str:
    """The form in which `Video ID` and `video_id` are one heading."""
    return re.sub(r'[\s_#"()\[\]-]', "", cell).casefold()


def words_of(cell: str) -> set[str]:
    """The words of `verb_class`, `VerbClass` or `split1`."""
    return {word.casefold() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", cell)}
