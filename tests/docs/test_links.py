"""Each link within the repository leads to a file and a heading, and the README leads to each page."""

import re

import pytest

from tests.support.docs import PAGES, text_of
from tests.support.outside import ROOT


def prose_of(path):
    return re.sub(r"^```.*?^```", "", text_of(path), flags=re.DOTALL | re.MULTILINE)


def links_of(page):
    """(file, anchor) for each link that stays in the repository."""
    for target in re.findall(r"\]\(([^)\s]+)\)", prose_of(page)):
        if "://" not in target:
            name, _, anchor = target.partition("#")
            yield ((ROOT / page).parent / name).resolve() if name else ROOT / page, anchor


def anchors_of(path):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose_of(path), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_each_link_resolves(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links_of(page)
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]
    assert broken == []


def test_the_readme_links_to_each_page_of_the_manual():
    linked = {path for path, _ in links_of("README.md")}
    assert [page for page in PAGES if page.startswith("docs/") and ROOT / page not in linked] == []
