"""Reading inputs as far as can be done without decoding, so that empty files may stand for videos."""

import pytest

from abg_fast.data import ReadOptions
from abg_fast.data.lists.list_file import read_list
from abg_fast.data.lists.splits import SplitChoice
from abg_fast.data.reading import survey_inputs
from abg_fast.domains.problems import Problems
from abg_fast.errors import InputError


def parse(path, **options):
    """A list as it is written, before its labels meet folders or classes."""
    problems = Problems()
    listing = read_list(path, ReadOptions(**options), SplitChoice(options.get("split")), problems)
    problems.check()
    return listing


def surveyed(path, **options):
    return survey_inputs([path], ReadOptions(**options))[0]


def objection(path, **options):
    with pytest.raises(InputError) as caught:
        surveyed(path, **options)
    return str(caught.value)
