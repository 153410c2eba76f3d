"""Gives the site the repository's layout, so that one link works in both."""

import os
import pathlib
import re
import runpy
from typing import Any

from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = pathlib.Path(__file__).parent.parent
PAGES = ["*.md", "docs/*.md", "docs/pictures/*", "rust/core/README.md"]
LANGUAGES = {".py": "python", ".rs": "rust", ".cu": "cuda", ".yml": "yaml", "": "text"}
LINK = re.compile(r"(?<=\]\()[^)#:]+(?=[)#])")
REFERENCE = "<!-- make docs puts every name here. -->"


def _source(page: str, link: str) -> pathlib.Path | None:
    """The file of code that a link leads to, if it does."""
    path = pathlib.Path(os.path.normpath((ROOT / page).parent / link))
    return path if path.suffix in LANGUAGES and path.is_file() else None


def _page_of(source: pathlib.Path) -> str:
    return f"source/{source.relative_to(ROOT).as_posix().removeprefix('.')}.md"


def on_files(files: Files, config: Any) -> Files:
    own = [path.relative_to(ROOT).as_posix() for glob in PAGES for path in ROOT.glob(glob)]
    found = [file for file in files if file.src_dir != config.docs_dir]
    found += [File(path, str(ROOT), config.site_dir, False) for path in own]
    pages = {page: (ROOT / page).read_text("utf-8") for page in own if page.endswith(".md")}
    sources = {_source(page, link) for page, text in pages.items() for link in LINK.findall(text)}
    for source in filter(None, sources):
        text = (
            f"---\nsearch: {{exclude: true}}\n---\n# {source.relative_to(ROOT).as_posix()}\n\n"
            f"````{LANGUAGES[source.suffix]}\n{source.read_text('utf-8')}````\n"
        )
        hidden = InclusionLevel.NOT_IN_NAV
        found.append(File.generated(config, _page_of(source), content=text, inclusion=hidden))
    return Files(found)


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    def relink(link: re.Match[str]) -> str:
        source = _source(page.file.src_uri, link[0])
        return "../" * page.file.src_uri.count("/") + _page_of(source) if source else link[0]

    if page.file.src_uri.startswith("source/"):
        return markdown
    if REFERENCE in markdown:
        generated = runpy.run_path(str(ROOT / ".site/reference.py"))["markdown"]()
        markdown = markdown.replace(REFERENCE, generated)
    return LINK.sub(relink, markdown)
