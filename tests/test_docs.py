"""Every example in the README and docs/ that needs only NumPy. tests/interop runs the others."""

import doctest
import inspect
import re

import pytest
from support import ROOT, example

import strideview as sv


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_a_pages_examples_run_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    code = "\n".join(re.findall(r"```pycon\n(.*?)```", text, re.DOTALL))
    test = doctest.DocTestParser().get_doctest(code, {}, page.name, str(page), 0)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.DocTestRunner(optionflags=flags).run(test).failed == 0
    for link in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / link).exists(), link


def test_pool_workers_fill_tiles_and_an_overlap_names_the_other_process():
    output = example("pool_tiles.py")
    assert "[[1, 2, 3, 4], [5, 6, 7, 8], [9, 10, 11, 12], [13, 14, 15, 16]]" in output
    assert "it names this process: True" in output


def test_everything_public_has_a_docstring_and_a_place_in_the_reference():
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    for name in set(sv.__all__) - {"__version__"}:
        item = getattr(sv, name)
        members = vars(item).items() if inspect.isclass(item) else ()
        for word, member in [(name, item), *(m for m in members if not m[0].startswith("_"))]:
            assert member.__doc__ and re.search(rf"\b{word}\b", reference), (name, word)
    assert doctest.testmod(sv).failed == 0
