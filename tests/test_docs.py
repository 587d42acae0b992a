"""The docs' examples run, and their references to the code are current."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from dtrunp_cli.main import main

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.glob("*.md"))]


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def get_heading_anchors(page):
    """Return the anchors that GitHub generates for the page's headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if find_code_blocks(p, "console") or find_code_blocks(p, "python")],
    ids=lambda page: page.name,
)
def test_documented_commands_and_programs_run(page, cli, examples, tmp_path):
    """In a `console` block, the lines after a command must be its output, if there are any."""
    shutil.copytree(examples, tmp_path, dirs_exist_ok=True)
    for block in find_code_blocks(page, "console"):
        for example in re.split(r"^\$ dtrunp ", block, flags=re.MULTILINE)[1:]:
            arguments, _, expected_output = example.partition("\n")
            result = cli(*shlex.split(arguments, comments=True))
            if expected_output:
                assert result.stdout.split() == expected_output.split()
    for block in find_code_blocks(page, "python"):
        exec(block, {})


def test_slow_documented_commands_parse():
    """`sh` blocks take minutes or need other data, so they are only parsed."""
    text = "".join(block for page in PAGES for block in find_code_blocks(page, "sh"))
    command_lines = re.findall(r"(?:^| )dtrunp (\w.*)", text, re.MULTILINE)
    assert command_lines
    for command_line in command_lines:
        name, *arguments = shlex.split(command_line, comments=True)
        main.commands[name].make_context(name, arguments)


def test_tokenization_table_matches_its_program():
    page = DOCS / "tokenization.md"
    table_ids = re.findall(r"^\| \d \| (\d+) \|", page.read_text("utf-8"), re.MULTILINE)
    (program,) = find_code_blocks(page, "python")
    namespace = {}
    exec(program, namespace)
    assert namespace["token_ids"].tolist() == [int(token_id) for token_id in table_ids]


@pytest.mark.parametrize("name", main.commands)
def test_every_option_is_documented(name):
    shared_section, *sections = (DOCS / "commands.md").read_text("utf-8").split("\n## ")
    (section,) = (section for section in sections if section.startswith(f"{name}\n"))
    flags = {
        flag
        for parameter in main.commands[name].params
        for flag in parameter.opts + parameter.secondary_opts
        if flag.startswith("--")
    }
    assert flags <= set(re.findall(r"--[a-z][a-z-]*", shared_section + section))
    assert set(re.findall(r"`(--[a-z-]+)", section)) <= flags


def test_api_reference_is_current():
    build_reference = runpy.run_path(DOCS / "build_reference.py")["build_reference"]
    assert (DOCS / "reference.md").read_text("utf-8") == build_reference(), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_their_anchors_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in get_heading_anchors(target)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_named_source_files_and_functions_exist(page):
    """Checks each "`package/module.py`", and the name in "`name` in `package/module.py`"."""
    pattern = r"(?:`(\w+)`\s+in\s+)?`(\w+/[\w/]+\.py)`"
    for name, path in re.findall(pattern, page.read_text("utf-8")):
        source_path = ROOT / path if (ROOT / path).exists() else ROOT / "dtrunp" / path
        assert name in source_path.read_text("utf-8")
