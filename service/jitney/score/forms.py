"""Finds how the model takes the input's rows, by asking it. A kept column is withheld only if the model refuses it."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from typing import Any

from jitney.protocols.json_text.json_body import NOT_JSON
from jitney.protocols.tabular.csv_header import HEADER_ON_LINE, NEEDS_HEADER
from jitney.protocols.tabular.tables import NO_TABLE, UNKNOWN_COLUMN
from jitney.score.asking import Asker
from jitney.score.client import Client
from jitney.score.csv_input import SENT_HEADER_LINE
from jitney.score.line_inputs import JsonLines
from jitney.score.picture_input import PictureFolder
from jitney.score.rows import Bad, Form, Input, encode
from jitney_runtime.core.errors import JitneyError, quote, quote_all

MOST_CHOICES = 256
SAMPLED_BLOCKS = 16
# Two other columns, such as an id and a text, would pass for a pair and get a wrong answer.
PAIRS = [["text", "text_pair"], ["query", "text"], ["query", "document"], ["query", "passage"]]


def find_form(client: Client, source: Input, keep: Sequence[str]) -> Form:
    if isinstance(source, PictureFolder):
        _require_pictures(client, source)
    if source.has_plain_rows:
        return Form("value", source.columns)
    is_table = client.is_described and source.is_table and source.columns
    has_lists = bool(source.list_columns.difference(keep))  # which a table could take only as text
    if is_table and not has_lists and (form := _table_form(client, source, keep)):
        return form
    # Records get every chance first, or one with a misspelt key would pass for a lone value and set the form.
    for forms_for in (_as_records, _as_values):
        for row in _samples(source, keep):
            for rivals in forms_for(source, row, keep):
                if form := _only_accepted(client, source, rivals, [row]):
                    return form
    if is_table and has_lists and (form := _table_form(client, source, keep)):
        return form
    # Each row will say what is wrong with it.
    if isinstance(source, JsonLines):
        return Form("whole", list(keep))
    return Form("record", [name for name in source.columns if name not in keep] or source.columns)


def columns_read(source: Input, form: Form) -> list[str]:
    if form.kind == "whole":
        return [name for name in source.columns if name not in form.columns]
    return form.columns


def _require_pictures(client: Client, source: PictureFolder) -> None:
    for rows, _ in islice(source.blocks(), 1):
        _, reply = Asker(client, source, Form("value", source.columns)).ask(rows[:1])
        if reply.status == 400 and NOT_JSON in reply.error:
            raise JitneyError(f"{source.path} does not fit the model: it holds pictures, and the model takes none")


def _table_form(client: Client, source: Input, keep: Sequence[str]) -> Form | None:
    """A table of no rows is enough to have its columns checked."""
    forms = [[Form("table", names) for names in rivals if names] for rivals in _choices(source.columns, keep)]
    forms = list(filter(None, forms))
    _, reply = Asker(client, source, forms[0][0]).ask([])
    if reply.status != 200 and NO_TABLE in reply.error:
        return None
    for rivals in forms:
        if form := _only_accepted(client, source, rivals, []):
            return form
    # Of the two refusals, show the one that is not about a kept column.
    if any(f"{UNKNOWN_COLUMN} {quote(name)}" in reply.error for name in keep):
        _, reply = Asker(client, source, forms[-1][0]).ask([])
    if NEEDS_HEADER in reply.error:
        cause = f"it needs a header row, and its first line holds values ({quote_all(source.columns)})"
    else:
        cause = reply.error.removeprefix(f"{HEADER_ON_LINE} {SENT_HEADER_LINE}: ")
        cause += "; name a column that is not the model's with --keep"
    raise JitneyError(f"{source.path} does not fit the model: {cause}")


def _only_accepted(client: Client, source: Input, rivals: list[Form], rows: list[Any]) -> Form | None:
    accepted = [form for form in rivals if Asker(client, source, form).ask(rows)[1].status == 200]
    if len(accepted) > 1:
        first, second = (quote_all(columns_read(source, form)) for form in accepted[:2])
        raise JitneyError(
            f"the model could read {first}, or else {second}; --keep only columns that it does not read, "
            'or name its column of texts "text"'
        )
    return accepted[0] if accepted else None


def _as_records(source: Input, row: Any, keep: Sequence[str]) -> Iterator[list[Form]]:
    """In order of trial. Nothing favours one form in a list over another."""
    for rivals in _choices(source.columns_of(row), keep):
        if isinstance(source, JsonLines):
            yield [Form("whole", [name for name in keep if name not in names]) for names in rivals]
        else:
            yield [Form("record", names) for names in rivals if names]


def _as_values(source: Input, row: Any, keep: Sequence[str]) -> Iterator[list[Form]]:
    columns = source.columns_of(row)
    by_lower_case = {name.lower(): name for name in columns}
    for names in [*PAIRS, ["text"]]:
        if set(names) <= by_lower_case.keys():
            yield [Form("list" if names[1:] else "value", [by_lower_case[name] for name in names])]
    # An id is not to be taken for the text, just because the text is kept.
    unkept = [name for name in columns if name not in keep]
    if len(unkept) == 1 or not unkept:
        yield [Form("value", [name]) for name in unkept or columns]
    if source.is_table and unkept and not any(encode(source.values([row], name))[1:2] == b'"' for name in unkept):
        yield [Form("list", unkept)]


def _choices(columns: list[str], keep: Sequence[str]) -> list[list[list[str]]]:
    """The columns without none of the kept ones, then without each one of them, each two, and so on."""
    return [
        [[name for name in columns if name not in out] for out in islice(combinations(keep, count), MOST_CHOICES)]
        for count in range(len(keep) + 1)
        if min(count, len(keep) - count) <= 4
    ]


def _samples(source: Input, keep: Sequence[str]) -> Iterator[Any]:
    """Ever further apart, and then the last, since the first rows may all be bad."""
    passed, wanted, last = 0, 0, []
    for rows, _ in islice(source.blocks(), SAMPLED_BLOCKS):
        while wanted < passed + len(rows):
            row = rows[wanted - passed]
            if type(row) is not Bad and set(keep) <= set(source.columns_of(row)):
                yield row
            wanted += 1 + wanted // 2
        passed, last = passed + len(rows), rows[-1:]
    yield from (row for row in last if type(row) is not Bad)
