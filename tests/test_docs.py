"""The docs' links resolve, and their examples run: Python, and the `$` lines of console blocks."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)", re.MULTILINE)
FENCE = re.compile(r"^ *```.*?^ *```", re.DOTALL | re.MULTILINE)
LINK = re.compile(r"\]\((?!https?:)([^)\s]+)\)")
LAUNCHER = f'manyarms() {{ "{sys.executable}" -m manyarms "$@"; }}\n'


def name(page):
    return page.relative_to(ROOT).as_posix()


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def anchors(page):
    """The headings' anchors, as GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchors(target).count(anchor) == 1)


def runnable(page):
    return BLOCK.search(page.read_text("utf-8"))


@pytest.mark.parametrize("page", [*filter(runnable, PAGES)], ids=name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    module = type(sys)("example")
    monkeypatch.setitem(sys.modules, "example", module)
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(code, str(page), "exec"), module.__dict__)
            continue
        script = LAUNCHER + "\n".join(COMMAND.findall(code))
        command = ["bash", "-e", "-o", "pipefail", "-c", script]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, f"{code}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    assert [link for link in LINK.findall(prose(page)) if not resolves(link, page)] == []


def test_the_source_names_only_pages_that_exist():
    sources = [*ROOT.glob("src/**/*.py"), *ROOT.glob("benchmarks/*.py")]
    text = "\n".join(source.read_text("utf-8") for source in sources)
    named = set(re.findall(r"docs/[\w/-]+\.md(?:#[\w-]+)?", text))
    assert named
    assert [link for link in named if not resolves(link, ROOT / "README.md")] == []
