"""The docs' examples run, and what they point to exists."""

import io
import re
import subprocess

import pytest
from typer.main import get_command

import poolwright
from poolwright._cli.app import app
from tests.cli.conftest import COMMAND
from tests.support.shared import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(language, containing=""):
    found = (
        (page, block)
        for page in PAGES
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
    )
    return [pytest.param(block, id=page.name) for page, block in found if containing in block]


@pytest.mark.parametrize("code", blocks("python", "import poolwright"))
def test_python_examples_run(code, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert "assert " in code
    exec(code, {})


@pytest.mark.parametrize("text", blocks("yaml", "kind: NodePool"))
def test_manifest_examples_are_valid(text):
    assert poolwright.load(io.StringIO(text))


def test_commands_on_the_examples_run():
    lines = [
        line
        for block in blocks("sh", "examples/")
        for line in block.values[0].splitlines()
        if line.startswith("poolwright")
    ]
    # In one sandbox, which is slow to start.
    commands = dict.fromkeys(line.partition(" -- ")[2] or line for line in lines)
    assert len(commands) > 10
    script = "\n".join(commands)
    done = subprocess.run(
        [*COMMAND, "sandbox", "-f", "examples", "--", "sh", "-exc", script],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_tests_exist(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in {
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            }
    if named := re.findall(r"`(test_\w+)`", text):
        sources = "".join(
            file.read_text() for folder in ("tests", "core") for file in (ROOT / folder).rglob("*.py")
        )
        assert [name for name in named if f"def {name}(" not in sources] == []


def test_every_option_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    options = [
        each
        for command in get_command(app).commands.values()
        for each in command.params
        if each.opts[0].startswith("-")
    ]
    assert [each.opts for each in options if not any(spelling in text for spelling in each.opts)] == []
