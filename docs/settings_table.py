"""Writes the table of settings in server.md from `Settings`. `make docs` runs it."""

import re
from pathlib import Path

from pydantic.fields import FieldInfo

from jitney.settings import Settings

PAGE = Path(__file__).with_name("server.md")
HEAD = "| Flag | Default | Meaning |\n|---|---|---|\n"
UNITS = {"GiB": 2**30, "MiB": 2**20, "KiB": 2**10}


def with_current_table(page: str) -> str:
    before, after = page.split(HEAD)
    rows = [_row(name, field) for name, field in Settings.model_fields.items()]
    return before + HEAD + "".join(rows) + re.sub(r"\A(\|.*\n)*", "", after)


def _row(name: str, field: FieldInfo) -> str:
    extra = field.json_schema_extra
    assert isinstance(extra, dict) and field.description, f"declare {name} with `setting`"
    flag = name.replace("_", "-")
    flags = f"`--{flag}`, `--no-{flag}`" if field.default is True else f"`--{flag}`"
    link = f" [More]({extra['see']})" if extra["see"] else ""
    return f"| {flags} | {extra['shown'] or _friendly(name, field.default)} | {field.description}{link} |\n"


def _friendly(name: str, default: object) -> str:
    if isinstance(default, bool):
        return "on" if default else "off"
    if default in (None, (), ""):
        return "none"
    if not isinstance(default, int | float):
        return f"`{default}`"
    if name.endswith("_seconds"):
        return f"{default:g} s"
    for unit, size in UNITS.items():
        if name.endswith("_bytes") and default % size == 0:
            return f"{default // size} {unit}"
    return f"{default:,}" if default >= 10_000 else str(default)


if __name__ == "__main__":
    PAGE.write_text(with_current_table(PAGE.read_text()))
