"""The manual's links lead somewhere, and the options that it mentions exist."""

import re
from pathlib import Path

import pytest
import typer

from actdet.cli import app

ROOT = Path(__file__).parents[1]
FOLDERS = (".", "benchmarks", "docs", "examples", "weights")
PAGES = sorted(page for folder in FOLDERS for page in (ROOT / folder).glob("*.md"))
FENCED = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
OPTION = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")
OTHER_PROGRAMS = {"docker", "jq", "pip", "ray", "sbatch"}

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """The anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def code_snippets(page):
    """Each line of a code block, and each span of inline code."""
    blocks = FENCED.findall(page.read_text(encoding="utf-8"))
    return "\n".join(blocks).splitlines() + re.findall(r"`([^`]+)`", prose(page))


def options_of(command):
    """Those of the command and of all its subcommands."""
    own = {name for parameter in command.params for name in parameter.opts}
    return own.union({"--help", "--debug"}, *map(options_of, subcommands(command).values()))


def subcommands(command):
    return getattr(command, "commands", {})


@pytest.fixture(scope="module")
def known_options():
    """The options of each command. Under None are those of any command or script."""
    actdet = typer.main.get_command(app)
    scripts = [*ROOT.glob("benchmarks/*.py"), *ROOT.glob("examples/**/*.py")]
    source = "".join(script.read_text(encoding="utf-8") for script in scripts)
    of_scripts = set(re.findall(r'add_argument\(\s*"(--[\w-]+)"', source))
    by_command = {name: options_of(command) for name, command in subcommands(actdet).items()}
    return by_command | {None: options_of(actdet) | of_scripts}


@every_page
def test_relative_links_and_their_anchors_exist(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


@every_page
def test_mentioned_options_exist(page, known_options):
    unknown = []
    for snippet in code_snippets(page):
        first_word = snippet.strip().removeprefix("actdet ").partition(" ")[0]
        if first_word not in OTHER_PROGRAMS:
            known = known_options.get(first_word, known_options[None])
            unknown += [(snippet, name) for name in OPTION.findall(snippet) if name not in known]
    assert unknown == []


def test_the_readme_links_to_every_page():
    readme = prose(ROOT / "README.md")
    pages = [f"docs/{page.name}" for page in ROOT.glob("docs/*.md")]
    assert [name for name in pages if f"({name})" not in readme] == []
