"""Every relative link in the Markdown files leads to a file, and to a heading if it names one."""

import re
from collections import Counter
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from support import REPO

PAGES = sorted(
    page for folder in (".", "docs", "experiments") for page in (REPO / folder).glob("*.md")
)


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """The ids that GitHub gives to the page's headings. A repeated id gets -1, -2 and so on."""
    tokens, seen = parse(page), Counter()
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1


def links(page):
    """The targets of the page's links and images."""
    for token in parse(page):
        for child in token.children or []:
            if target := child.attrGet("href") or child.attrGet("src"):
                yield target


def broken_links(page):
    for link in links(page):
        url = urlsplit(link)
        if url.scheme or url.netloc:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        if not target.exists() or (url.fragment and unquote(url.fragment) not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPO)))
def test_relative_links_resolve(page):
    assert list(broken_links(page)) == []


def test_the_readme_links_to_every_page_of_the_manual():
    linked = {REPO / urlsplit(link).path for link in links(REPO / "README.md")}
    assert set((REPO / "docs").glob("*.md")) - linked == set()


def test_missing_files_and_headings_are_noticed(tmp_path):
    (tmp_path / "other.md").write_text("# The `a_b` key (4.1)\n# Use\n# Use\n```\n# comment\n```\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Top\n"
        "[a](#top) [b](other.md#the-a_b-key-41) [c](other.md#use-1) [d](https://example.com/#x)\n"
        "`[code](code.md)` [split\nlabel](gone.md) ![picture](gone.png) [e](#use)\n\n"
        "| table |\n|---|\n| [f](other.md#comment) |\n"
    )
    assert list(broken_links(page)) == ["gone.md", "gone.png", "#use", "other.md#comment"]
