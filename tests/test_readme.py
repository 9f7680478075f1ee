"""The README's commands run as they are written, and the links of all pages lead somewhere."""

import re
import shlex
import subprocess
import sys

import pytest
from support import ROOT

from abg_fast.cli.main import main

README = (ROOT / "README.md").read_text(encoding="utf-8")
COMMANDS = [
    shlex.split(command, comments=True)
    for block in re.findall(r"(?s)```sh\n(.*?)```", README)
    for line in block.splitlines()
    for command in line.split("&&")
]


def arguments_of(program):
    return [arguments for name, *arguments in COMMANDS if name == program]


def test_no_command_goes_untested():
    assert {name for name, *_ in COMMANDS} == {"pip", "pytest", "abg-fast"}


@pytest.mark.parametrize("arguments", arguments_of("pip"), ids=" ".join)
def test_an_install_names_extras_that_exist(arguments):
    """.ci/run makes the real install, with all of them."""
    verb, target = arguments
    declared = re.findall(r"(?m)^(\w+) = \[", (ROOT / "pyproject.toml").read_text().split("optional-dep")[1])
    assert verb == "install" and re.fullmatch(r"\.(\[.+\])?", target)
    assert set(re.findall(r"\w+", target)) <= set(declared)


@pytest.mark.parametrize("arguments", [words for words in arguments_of("pytest") if words], ids=" ".join)
def test_the_benchmarks_are_found(arguments):
    subprocess.run([sys.executable, "-m", "pytest", "--collect-only", "-q", *arguments], cwd=ROOT, check=True)


def test_the_commands_go_from_videos_to_predictions(tmp_path, monkeypatch, capsys, backbone):
    from data.samples import pictures, write_video

    from abg_fast.data.video import pretrained

    monkeypatch.setattr(pretrained, "DEFAULT_BACKBONE", backbone)  # tests download nothing
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("cat", "dog")):
        frames = pictures(8, seed)
        for index in range(4):
            write_video(tmp_path / f"labelled/{name}/{index}.mp4", frames[index:])
            write_video(tmp_path / f"unlabelled/{name}{index}.mp4", frames[: 8 - index])
    write_video(tmp_path / "clip.mp4", frames)

    for arguments in arguments_of("abg-fast"):
        assert main(arguments) == 0, arguments
    printed = capsys.readouterr().out
    (shown,) = re.findall(r"(?s)```text\n(.*?)```", README)
    for label, accuracy in re.findall(r"(.+): ([\d.]+)%", shown):  # another processor rounds otherwise
        assert float(re.search(rf"{label}: ([\d.]+)%", printed)[1]) == pytest.approx(float(accuracy), abs=8)
    assert "clip.mp4,dog," in printed
    assert (tmp_path / "run/report.html").exists() and (tmp_path / "run/predictions.csv").exists()


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w\- ]", "", title).lower().replace(" ", "-") for title in titles}


def test_links_resolve():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!https:)([^)\s]+)\)", page.read_text(encoding="utf-8")):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken
