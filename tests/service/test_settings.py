"""The manual's table of settings."""

import re

import pytest

from docs.settings_table import PAGE, with_current_table
from jitney.settings import Settings

PAGES_TO_SEE = {field.json_schema_extra["see"] for field in Settings.model_fields.values()} - {None}


def test_the_table_is_current():
    assert PAGE.read_text() == with_current_table(PAGE.read_text()), "run `make docs`"


@pytest.mark.parametrize(
    "row",
    ["| `--max-body-bytes` | 64 MiB | ", "| `--drain-seconds` | 1 s | ", "| `--fast-lane`, `--no-fast-lane` | on | "],
)
def test_a_row_that_is_lost_comes_back(row):
    page = PAGE.read_text()
    stale = re.sub(f"{re.escape(row)}.*\n", "", page)
    assert with_current_table(stale) == page != stale


@pytest.mark.parametrize("link", sorted(PAGES_TO_SEE))
def test_a_link_leads_to_a_heading(link):
    name, _, anchor = link.partition("#")
    headings = re.findall("^#+ (.*)", PAGE.with_name(name or PAGE.name).read_text(), re.MULTILINE)
    assert anchor in ["", *(heading.lower().replace(" ", "-") for heading in headings)]
