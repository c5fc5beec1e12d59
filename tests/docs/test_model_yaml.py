"""The reference of model.yaml says what the schema does, and the manual's examples are valid."""

import pytest
import yaml

from jitney_runtime.config.model_yaml import ModelConfig
from tests.support.docs import PAGES, blocks, table_rows, text_of

PAGE = "docs/model-yaml.md"
SCHEMA = ModelConfig.model_json_schema()
PLAIN_TYPES = {"boolean": "boolean", "string": "text", "object": "map"}
PLURALS = {"string": "text", "integer": "integers", "number": "numbers"}
# Their YAML is Helm's or Kubernetes'.
OTHER_YAML = {"docs/kubernetes.md", "docs/monitoring.md"}


def keys_of(section, prefix=""):
    """(dotted key, its schema, whether it is required), for each key that takes a value."""
    for name, schema in section["properties"].items():
        key, choices = prefix + name, choices_of(schema)
        inner = [(f"{key}.", each) for each in choices if "$ref" in each]
        inner += [(f"{key}[].", each["items"]) for each in choices if "$ref" in each.get("items", {})]
        if len(inner) < len(choices):
            yield key, schema, name in section.get("required", [])
        for path, reference in inner:
            yield from keys_of(SCHEMA["$defs"][reference["$ref"].rpartition("/")[2]], path)


def choices_of(schema):
    return [each for each in schema.get("anyOf", [schema]) if each.get("type") != "null"]


def type_of(schema):
    *others, last = [word for choice in choices_of(schema) for word in words_for(choice)]
    return f"{', '.join(others)} or {last}" if others else last


def words_for(choice):
    if "$ref" in choice:
        return ["section"]
    if "enum" in choice or "const" in choice:
        return [f"`{value}`" for value in choice.get("enum") or [choice["const"]]]
    if "prefixItems" in choice:
        return [f"list of {len(choice['prefixItems'])} {PLURALS[choice['prefixItems'][0]['type']]}"]
    if "items" in choice:
        return [f"list of {PLURALS[choice['items']['type']]}"]
    return [PLAIN_TYPES.get(choice["type"]) or choice["type"] + range_of(choice)]


def range_of(number):
    words = ""
    if "minimum" in number:
        words = f" from {number['minimum']}"
    if "exclusiveMinimum" in number:
        below = number["exclusiveMinimum"]
        words = f" from {below + 1}" if number["type"] == "integer" else f" above {below}"
    return f"{words} to {number['maximum']}" if "maximum" in number else words


def states_default(cell, schema, is_required):
    """A cell starts with code only for the schema's own default. One that is worked out at load is told in words."""
    default = schema.get("default")
    if is_required or cell == "required":
        return is_required and cell == "required"
    if default is None:
        return not cell.startswith("`")
    if default in ([], {}):
        return cell.startswith("none")
    return cell.startswith("`") and default in (stated := yaml.safe_load(cell.split("`")[1]), [stated])


def faults_of(page):
    rows = table_rows(page, "| Key | Type | Default | Meaning |")
    listed = [key.strip("`") for key, *_ in rows]
    known = {key: (schema, is_required) for key, schema, is_required in keys_of(SCHEMA)}
    faults = [f"{key} is missing" for key in known if key not in listed]
    for key, (_, kind, default, meaning) in zip(listed, rows, strict=True):
        if key not in known or listed.count(key) > 1:
            faults.append(f"{key} is extra")
        elif kind != type_of(known[key][0]):
            faults.append(f"{key} has the type: {type_of(known[key][0])}")
        elif not states_default(default, *known[key]):
            faults.append(f"{key} has another default")
        elif not meaning:
            faults.append(f"{key} has no meaning")
    return faults


def test_the_reference_has_each_key_with_its_type_and_default():
    assert faults_of(text_of(PAGE)) == []


@pytest.mark.parametrize(
    ("right", "wrong", "faults"),
    [
        ("| `padding.side` |", "| `padding.edge` |", ["padding.side is missing", "padding.edge is extra"]),
        ("| `1024` |", "| `1000` |", ["sequence.max_sequences has another default"]),
        ("| `1024` |", "| required |", ["sequence.max_sequences has another default"]),
        ("| `auto`, `plain` or", "| `auto` or", ["runner has the type: `auto`, `plain` or `bucketed`"]),
    ],
)
def test_a_fault_in_the_reference_is_noticed(right, wrong, faults):
    assert faults_of(text_of(PAGE).replace(right, wrong)) == faults


def test_each_example_in_the_manual_is_valid():
    examples = [block for page in PAGES if page not in OTHER_YAML for block in blocks(page, "yaml")]
    assert len(examples) > 10
    for example in examples:
        ModelConfig.model_validate(yaml.safe_load(example))
