"""The manual's table of settings."""

import re

import pytest

from docs.settings_table import PAGE, with_current_table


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
