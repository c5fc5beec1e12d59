"""The commands, outputs and tables in a page of the manual."""

import re
import subprocess

import pytest

from tests.support.outside import ROOT

_PATTERNS = ("*.md", "docs/**/*.md", "models/*.md", "tests/*/*.md")
PAGES = sorted(str(path.relative_to(ROOT)) for pattern in _PATTERNS for path in ROOT.glob(pattern))
_NUMBER = r"-?\d+\.\d+(?:e-?\d+)?"


def text_of(page):
    return (ROOT / page).read_text()


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE)


def steps(text):
    """Each shell block, with the output that is shown for it: the next block, if that is text or JSON."""
    found = re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [
        (script, after if next_language in ("text", "json") else "")
        for (language, script), (next_language, after) in zip(found, [*found[1:], ("", "")], strict=True)
        if language == "sh"
    ]


def table_rows(text, head):
    """The cells of each row, in every table that has this head."""
    tables = re.findall(rf"^{re.escape(head)}\n.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    return [[cell.strip() for cell in row[1:-1].split(" | ")] for table in tables for row in table.splitlines()]


def curl_lines(page):
    return [
        line for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines() if line[:5] == "curl "
    ]


def run_curl(line, port, cwd=ROOT):
    command = line.replace("localhost:8000", f"localhost:{port}")
    return subprocess.run(command, shell=True, cwd=cwd, capture_output=True, check=True, timeout=120).stdout


def pattern_of(quoted):
    """In what the manual quotes, `...` stands for any text."""
    return ".*?".join(map(re.escape, quoted.split("...")))


def check_output(shown, printed):
    """Each line that is shown must be within a printed one. Fractions may differ as they do between CPUs."""
    for line in filter(None, map(str.strip, shown.splitlines())):
        found = re.search(f"({_NUMBER})".join(map(pattern_of, re.split(_NUMBER, line))), printed)
        assert found, f"{line}\nis not in:\n{printed}"
        expected = [float(number) for number in re.findall(_NUMBER, line)]
        assert [float(number) for number in found.groups()] == pytest.approx(expected, abs=2e-3), printed
