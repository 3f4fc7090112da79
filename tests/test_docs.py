import ast
import re
import tomllib
from pathlib import Path

import pytest

import keras_lowdose
from keras_lowdose import Recipe, load_recipe

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def test_python_snippets_run(lowdose, tmp_path):
    lowdose("demo")
    names = {}
    for page in PAGES:
        for snippet in blocks(page, "python"):
            exec(snippet, names)
    assert (tmp_path / "model.onnx").exists()
    assert names["denoised_hu"].shape == (3, 128, 128, 1)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_have_their_options(lowdose, page):
    for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
        assert (page.parent / target).exists()
    for command, rest in re.findall(r"lowdose ([a-z-]+)(.*)", "".join(blocks(page, "sh"))):
        usage = lowdose(command, "--help")
        assert usage.code == 0
        assert all(option in usage.out for option in re.findall(r"--[a-z-]+", rest))


def test_recipe_page_states_the_presets(tmp_path):
    page = ROOT / "docs/recipes.md"
    rows = re.findall(r"^\| `(\w+)` \|" + r" `?(.+?)`? \|" * 4, page.read_text(), re.M)
    for column, name in enumerate(("ct3", "ct2", "ct1", "cnn5"), start=1):
        stated = tomllib.loads("\n".join(f"{row[0]} = {row[column]}" for row in rows))
        assert Recipe(**stated) == load_recipe(name)
    (tmp_path / "example.toml").write_text(blocks(page, "toml")[0])
    assert load_recipe(tmp_path / "example.toml").depth == 10


def test_python_page_names_everything_public():
    page = (ROOT / "docs/python.md").read_text()
    assert [name for name in keras_lowdose.__all__ if f"`{name}" not in page] == []


def test_library_messages_name_arguments_and_not_flags():
    """The command line turns `overwrite=True` into --overwrite; Python has no way back."""
    sources = [*ROOT.glob("keras_lowdose/**/*.py"), *ROOT.glob("export/*.py")]
    with_flags = [
        f"{source.name}:{text.lineno}"
        for source in sources
        for statement in ast.walk(ast.parse(source.read_text()))
        if isinstance(statement, ast.Raise)
        for text in ast.walk(statement)
        if isinstance(text, ast.Constant) and re.search(r"(^|[\s(`])--[a-z]", str(text.value))
    ]
    assert with_flags == []
