"""The manual's links and commands, and whether a test runs each of its recipes.

A block's language says how it is tested:

- `bash` and `python` blocks are run, most of them by `test_manual_recipes.py`.
- `sh` blocks cannot run in a test. Each of their commands must have a reason in `NOT_RUN`.
- Every `encoderguard` command and flag must exist, in blocks of either kind.
"""

import re
from pathlib import Path

import pytest
import typer

from tests.harness.manual_recipes import RECIPES
from workbench.cli import commands

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

NOT_RUN = {
    "takes minutes or hours": r"encoderguard reproduce |python -m benchmarks\.\w+",
    "prepares a benchmark": r"encoderguard import hf:.* --out benchmark/\w+$",
    "installs packages": r"make (demo|test)\b|(\S+/)?pip (un)?install |python -m venv ",
    "needs Docker": r"(KEY=\$\()?docker compose |curl .*\$KEY.*:8000/v1/usage$",
    "is a line of a crontab": r"\d+ \d+ \* \* \* ",
    "needs a third party's server": r"encoderguard (check|claim) \S+ https://\S*example",
    "needs a worker that crashed during a job": r"encoderguard arbitrator hand-over ",
}
"""The only reasons for which a command may be in an `sh` block, and how such a command starts."""

RUN_BY_OTHER_TESTS = {
    ("README.md", "bash"): "tests/test_manual_recipes.py",
    ("README.md", "python"): "tests/test_manual_recipes.py",
    ("docs/architecture.md", "python"): "tests/test_manual_recipes.py",
    ("docs/checking.md", "bash"): "tests/workbench/test_check.py",
    ("docs/checking.md", "python"): "tests/workbench/test_check.py",
    ("docs/console.md", "python"): "tests/service/console/test_webhook.py",
    ("docs/embedding-api.md", "python"): "tests/test_manual_recipes.py",
    ("docs/formats.md", "python"): "tests/test_manual_recipes.py",
    ("docs/library.md", "python"): "tests/encoderguard/fingerprint/test_library.py",
}
"""The blocks that `RECIPES` does not cover, and the file whose test runs all of them."""


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def all_examples(language):
    return [
        (page.relative_to(ROOT).as_posix(), block)
        for page in PAGES
        for block in examples(page, language)
    ]


def commands_in(block):
    """Split a shell block at line ends and at `;`, `&` and `|`, and drop its comments."""
    uncommented = re.sub(r"(^|\s)#.*", "", block.replace("\\\n", " "), flags=re.MULTILINE)
    return [each.strip() for each in re.split(r"[\n;&|]", uncommented) if each.strip()]


def unknown_words(line):
    """Return the commands and flags of an `encoderguard` line that the product does not have."""
    if not (found := re.search(r"(?:^|[\s(])encoderguard ([^)]*)", line)):
        return []
    command, words = typer.main.get_command(commands), found[1].split()
    while subcommands := getattr(command, "commands", None):
        name = words.pop(0) if words else "no command"
        if name not in subcommands:
            return [name]
        command = subcommands[name]
    flags = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
    given = [word.split("=")[0] for word in words if word.startswith("--")]
    return [flag for flag in given if flag not in {*flags, "--help"}]


def test_every_block_has_a_language_that_says_how_it_is_tested():
    for page in PAGES:
        fences = re.findall(r"^(.*(?:```|~~~).*)$", page.read_text(), re.MULTILINE)
        allowed = {f"```{each}" for each in ("bash", "sh", "python", "text", "json", "toml")}
        assert set(fences[::2]) <= allowed, page


def test_no_command_hides_in_a_block_of_output():
    command = r"^\W*(encoderguard|curl|python|pip|make|docker) [\w-]"
    assert [page for page, block in all_examples("text") if re.search(command, block, re.M)] == []


def test_every_bash_and_python_block_has_a_test_that_runs_it():
    found = {(page, kind) for kind in ("bash", "python") for page, _ in all_examples(kind)}
    assert found == {*RUN_BY_OTHER_TESTS, *((f"docs/{page}.md", "bash") for page in RECIPES)}
    for (page, language), file in RUN_BY_OTHER_TESTS.items():
        assert f'examples("{page}", "{language}")' in (ROOT / file).read_text()


def test_every_command_that_is_not_run_has_a_reason():
    unexplained = [
        f"{page}: {line}"
        for page, block in all_examples("sh")
        for line in commands_in(block)
        if not any(re.match(start, line) for start in NOT_RUN.values())
    ]
    assert unexplained == []


@pytest.mark.slow
def test_every_command_flag_benchmark_and_make_target_exists():
    unknown = []
    for page, block in [*all_examples("sh"), *all_examples("bash")]:
        for line in commands_in(block):
            unknown += [f"{page}: {word}" for word in unknown_words(line)]
        for name in re.findall(r"-m benchmarks\.(\w+)", block):
            assert (ROOT / f"benchmarks/{name}.py").exists()
        for target in re.findall(r"^make ([\w-]+)", block, re.MULTILINE):
            assert f"\n{target}:" in (ROOT / "Makefile").read_text()
    assert unknown == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "unknown"),
    [
        ("KEY=$(encoderguard keys create acme --budget 1)", []),
        ("encoderguard keys open acme", ["open"]),
        ("17 3 * * * encoderguard lodge --budget=1", ["--budget"]),
    ],
)
def test_a_wrong_command_or_flag_is_noticed(line, unknown):
    assert unknown_words(line) == unknown


def test_the_index_lists_every_page():
    index = (ROOT / "docs/README.md").read_text()
    pages = {each.name for each in (ROOT / "docs").glob("*.md")} - {"README.md"}
    assert {name for name in pages if f"]({name}" not in index} == set()


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
