"""Every example in the README and docs/ that needs only NumPy. tests/interop runs the others."""

import doctest
import inspect
import os
import re

import pytest
from support import ROOT, example, python, run_page

import strideview as sv

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", [it for it in PAGES if it.stem != "recipes"], ids=lambda p: p.name)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page)


def test_the_tutorials_pictures_are_the_librarys_and_its_script_prints_what_it_says(tmp_path):
    names, text = run_page(page := ROOT / "docs/tutorial.md"), page.read_text("utf-8")
    for name in ("crop", "stripes", "meeting"):
        path, drawn = ROOT / f"docs/pictures/{name}.svg", names[name]._repr_svg_()
        if "STRIDEVIEW_TEST_REDRAW" in os.environ:
            path.write_text(drawn)
        assert path.read_text() == drawn
    script, said = re.findall(r"```(?:python|text)\n(.*?)```", text, re.DOTALL)
    (tmp_path / "script.py").write_text(script)
    assert python(tmp_path / "script.py") == said.strip()


def test_pool_workers_fill_tiles_and_an_overlap_names_the_other_process():
    output = example("pool_tiles.py")
    assert "[[1, 2, 3, 4], [5, 6, 7, 8], [9, 10, 11, 12], [13, 14, 15, 16]]" in output
    assert "it names this process: True" in output


def test_everything_public_has_a_docstring():
    for name in set(sv.__all__) - {"__version__"}:
        item = getattr(sv, name)
        members = vars(item).items() if inspect.isclass(item) else ()
        for word, member in [(name, item), *(m for m in members if not m[0].startswith("_"))]:
            assert member.__doc__, (name, word)
    assert doctest.testmod(sv).failed == 0
