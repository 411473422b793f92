"""The examples in the docs, run on synthetic data with a tiny network."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import synthetic_video
from cli_runner import invoke_cli
from typer.main import get_command

import resight
from resight.cli.main import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
# These run until they are stopped, need the reader's own files, or have a separate test.
PARSE_ONLY_PATTERN = re.compile(r"^resight (serve|lifelong|demo)|DATA|Market|osnet_")


@pytest.fixture
def prepare_example_directory(
    tmp_path,
    monkeypatch,
    first_site_table,
    second_site_table,
    model_directory,
    child_model_directory,
    image_paths,
    tiny_settings,
):
    """Return a function that creates the inputs that a page assumes and does not create itself."""

    def prepare_directory(text):
        directories = {
            "site": first_site_table.parent,
            "north": first_site_table.parent,
            "south": second_site_table.parent,
            "next-site": second_site_table.parent,
        }
        for name, source in {**directories, "model": model_directory, "model-2": child_model_directory}.items():
            if not re.search(rf'--out {name}(\s|$)|learn\("[\w-]+", "{name}"', text):
                shutil.copytree(source, tmp_path / name)
        for camera in ("door", "hall"):
            synthetic_video.write_video(tmp_path / f"{camera}.mp4")
            synthetic_video.write_tracks(tmp_path / f"{camera}.txt")
        shutil.copy(image_paths[0], tmp_path / "query.jpg")

    def learn_with_tiny_settings(data, out, *, minutes=None, settings=(), learn=resight.learn, **options):
        return learn(data, out, settings=tiny_settings, **options)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("resight.api.track.load_detector", lambda *_: synthetic_video.detect_rectangles)
    monkeypatch.setattr(resight, "learn", learn_with_tiny_settings, raising=False)
    return prepare_directory


@pytest.mark.parametrize("page", [page for page in PAGES if "```" in page.read_text()], ids=lambda page: page.name)
def test_examples_run(page, prepare_example_directory):
    text = page.read_text()
    prepare_example_directory(text)
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            shutil.rmtree("model" if "resight.learn(" in block else "none", ignore_errors=True)
            exec(block, {})
        for line in re.findall(r"^resight .*", block, re.MULTILINE) if language == "sh" else ():
            name, *arguments = shlex.split(line, comments=True)[1:]
            get_command(app).commands[name].make_context(name, list(arguments))
            if not PARSE_ONLY_PATTERN.search(line):
                result = invoke_cli(name, *arguments, answer="n\n")
                assert result.exit_code == 0, f"{line}\n{result.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings], (path, anchor)


def test_generated_reference_is_current():
    for path, content in runpy.run_path(ROOT / "docs" / "generate_reference.py")["render_pages"]().items():
        assert path.read_text() == content, "run `make reference`"


def test_equation_table_names_existing_functions_and_tests():
    text = (ROOT / "docs" / "equations.md").read_text()
    references = re.findall(r"\[`(\w+)`\]\((\S+?\.py)\)", text)
    assert references
    for name, path in references:
        assert re.search(rf"(def|class) {name}\b", (ROOT / "docs" / path).read_text()), (name, path)
