"""The finished rows as CSV, with the columns that :predict gives in CSV."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jitney.protocols.tabular.csv_reply import MAX_COLUMNS, as_text
from jitney.score.rows import encode
from jitney.score.shapes import Shape, apart_from, under
from jitney.score.table_output import Write

_needs_quotes = re.compile(r'[",;\t\r\n]').search
_may_need_care = re.compile(r'[",;\t\r\n=+\-@\uff1d\uff0b\uff0d\uff20]').search


@contextmanager
def csv_writer(
    target: Path, kept: Sequence[str], ask_headings: Callable[[], Sequence[str]], shapes: dict[str, Shape]
) -> Iterator[Write]:
    """The headings are the server's, for one answer."""
    shape, headings = shapes.get("prediction", Shape()), ask_headings()
    paths = list(_paths(shape, ()))
    if len(paths) > MAX_COLUMNS:
        shape, paths = Shape({object}), [()]
    names = ["_".join(path if shape.kind is dict else ("prediction", *path)) for path in paths]
    if len(headings) == len(paths) and _is_regular(shape):
        names = list(headings)

    def write(rows: list[dict[str, Any]]) -> None:
        columns = [
            *(_cells(under(name, rows)) for name in kept),
            *_columns(shape, under("prediction", rows)),
            _cells(under("error", rows)),
        ]
        file.write("\r\n".join(map(",".join, zip(*columns, strict=True))) + "\r\n")

    with target.open("w", encoding="utf-8", newline="") as file:
        file.write(",".join(map(_text_cell, [*kept, *apart_from([*kept, "error"], names), "error"])) + "\r\n")
        yield write


def _is_spread(shape: Shape) -> bool:
    """Lists of many lengths, such as a text's entities, stay in one cell."""
    return shape.kind is list and (shape.length or 0) > 0


def _is_regular(shape: Shape) -> bool:
    if shape.kind is dict:
        return all(map(_is_regular, shape.fields.values()))
    return _is_regular(shape.item) if shape.item and _is_spread(shape) else shape.kind not in (list, object)


def _paths(shape: Shape, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if shape.kind is dict:
        for key, each in shape.fields.items():
            yield from _paths(each, (*path, key))
    elif shape.item and _is_spread(shape):
        for place in range(shape.length or 0):
            yield from _paths(shape.item, (*path, str(place)) if shape.length != 1 else path)
    else:
        yield path


def _columns(shape: Shape, values: Sequence[Any]) -> Iterator[Sequence[str]]:
    """Each may hold several cells that are already joined."""
    if shape.kind is dict:
        for key, each in shape.fields.items():
            yield from _columns(each, under(key, values))
    elif shape.item and _is_spread(shape):
        gaps = [None] * (shape.length or 0)
        lists = [each or gaps for each in values]
        if shape.item.kinds <= {int, float}:
            yield encode(lists).decode().replace("null", "")[2:-2].split("],[")
        else:
            for column in zip(*lists, strict=True):
                yield from _columns(shape.item, column)
    else:
        yield _cells(values)


def _cells(values: Sequence[Any]) -> Sequence[str]:
    kinds = set(map(type, values))
    if kinds <= {int, float, bool, type(None)}:
        return encode(values).decode().replace("null", "")[1:-1].split(",")
    if kinds == {str} and not _may_need_care("".join(values)):
        return values
    return ["" if each is None else _text_cell(each if type(each) is str else encode(each).decode()) for each in values]


def _text_cell(text: str) -> str:
    text = as_text(text)
    return '"' + text.replace('"', '""') + '"' if _needs_quotes(text) else text
