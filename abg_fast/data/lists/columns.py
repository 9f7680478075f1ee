"""Cutting a line into cells, and the headings that columns go by."""

import csv
import re

DELIMITERS = ",\t;"

# Within a role, the earlier heading wins when a table has several.
PATH_HEADINGS = (
    "path", "videopath", "filepath", "file", "filename", "video", "videofile", "videoname", "clip",
    "clippath", "clipname", "folder", "framedir", "videoid", "clipid", "youtubeid", "id", "name",
)  # fmt: skip
LABEL_HEADINGS = (
    "label", "labels", "class", "classes", "classname", "labelname", "category", "action", "tag", "target",
    "labelid", "classid", "classindex",
)  # fmt: skip
COUNT_HEADINGS = ("count", "frames", "numframes", "totalframes", "framecount")


def cells(text: str, delimiter: str) -> list[str]:
    """The stripped cells of one line of a table."""
    return [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))]


def heading(cell: str) -> str:
    """The form in which `Video ID` and `video_id` are one heading."""
    return re.sub(r"[\s_#-]", "", cell).casefold()
