"""Appends to answers.yaml the answers to those cases of requests.yaml that have none. No answer is ever replaced.

Run it as `python -m tests.released.record`, with the release that is being pinned installed.
"""

import tempfile
from pathlib import Path

import yaml

from .helpers import HERE, NUMBER, TEXT, is_number, read_yaml, send, serving_every_model


def generalised(value, varies):
    """With a stand-in for the value of each key in `varies`."""
    if isinstance(value, list):
        return [generalised(each, varies) for each in value]
    if not isinstance(value, dict):
        return value
    result = {}
    for key, each in value.items():
        if key in varies:
            result[key] = NUMBER if is_number(each) else TEXT
        else:
            result[key] = generalised(each, varies)
    return result


def main():
    known = read_yaml("answers.yaml") or {}
    with (
        tempfile.TemporaryDirectory() as home,
        serving_every_model(Path(home)) as server,
        (HERE / "answers.yaml").open("a") as file,
    ):
        for name, requests in read_yaml("requests.yaml").items():
            if name not in known:
                answers = [generalised(send(server, each), ["error", *each.get("varies", [])]) for each in requests]
                yaml.safe_dump({name: answers}, file, default_flow_style=None, sort_keys=False, width=120)


if __name__ == "__main__":
    main()
