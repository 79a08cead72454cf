"""Documentation generated from the schema: `regcli explain`, the config reference and the JSON Schema."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from regcli.config import keys
from regcli.config.data_objects import FUNCTION_PATTERN
from regcli.config.load import format_value
from regcli.config.schema import Config
from regcli.errors import UserError, nearest
from regcli.regularizers import REGULARIZERS, Regularizer
from regcli.reporting.glossary import GLOSSARY, Rows


def describe_topic(words: str, types: Mapping[str, type[Regularizer]] = REGULARIZERS) -> tuple[str, Rows]:
    """Return the name and the rows that `regcli explain` shows for a regularizer, verdict, cause or search method."""
    words = words.removeprefix("regularizers.")
    names = {_simplify(name): name for name in (*GLOSSARY, *types)}
    if name := names.get(_simplify(words)):
        return name, _describe_regularizer(name, types) if name in types else GLOSSARY[name]
    near = nearest(_simplify(words), names)
    fix = f'Did you mean "{names[near]}"?' if near else "`regcli explain` lists them all."
    hint = " For a plugin's regularizer, name its config with --config." if types is REGULARIZERS and not near else ""
    raise UserError(f'Unknown regularizer, verdict, cause or search method "{words}". {fix}{hint}')


def _simplify(name: str) -> str:
    return re.sub(r"[-_\s]+", " ", name.lower())


def _describe_regularizer(name: str, types: Mapping[str, type[Regularizer]]) -> Rows:
    card = types[name].card
    rows = [
        ("What it does", card.does),
        ("When it helps", card.helps),
        ("Usual values", card.usual),
        ("Source", card.source),
    ]
    for key, field in types[name].model_fields.items():
        rows.append((key, field.description or f"Default: {field.default}."))
    rows.append(("Try it", f"regcli train regularizers.{name}=true"))
    return [(title, text) for title, text in rows if text]


def reference() -> str:
    """Return the text of docs/config.md."""
    return "\n".join(_generate_lines())


def _generate_lines() -> Iterator[str]:
    yield from (
        "# Config reference",
        "",
        "`make docs` writes this page from the schema. Only `data` is required. Any key can be overridden as",
        "`KEY=VALUE`, and `KEY=null` restores its default. A setting that can have no effect is refused. An override",
        "that switches the model, the optimizer or the task drops the file's settings that no longer apply, with a",
        "note, and defaults such as the learning rate follow the new choice.",
        "",
        "A config may hold 1 MB, nest 50 levels deep and have 100,000 values, counting what aliases expand to.",
        "",
        "For completion, save `regcli schema` to a file (or use [config.schema.json](config.schema.json))",
        "and start the config with `# yaml-language-server: $schema=FILE`.",
    )
    fields = dict(keys.fields())
    for section in ("", "data", "model", "train", "tune"):
        yield from ("", f"## {section or 'Top level'}", "", "| Key | Values | Default | Meaning |", "|---|---|---|---|")
        for key, field in fields.items():
            if key.rpartition(".")[0] == section and field.description:
                yield _format_row(key, field)
    yield from (
        "",
        "## regularizers",
        "",
        "A regularizer that is not listed, `false` or at zero strength is off. `true` is its usual strength.",
    )
    for name, kind in REGULARIZERS.items():
        short = f" A bare value sets `{kind.main}`." if kind.main else ""
        yield from (
            "",
            f"### {name}",
            "",
            f"{kind.card.does}{short}",
            "",
            f"- Helps: {kind.card.helps}",
            f"- Usual: {kind.card.usual}",
            f"- Source: {kind.card.source}",
        )
        if kind.model_fields:
            yield from ("", "| Key | Values | Default | Meaning |", "|---|---|---|---|")
            yield from (_format_row(key, field) for key, field in kind.model_fields.items())
    yield ""


def _format_row(key: str, field: FieldInfo) -> str:
    kinds = (field.annotation, *get_args(field.annotation))
    choices = [f"`{choice}`" for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
    signs = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
    bounds = [
        f"{sign} {getattr(bound, name):g}"
        for bound in field.metadata
        for name, sign in signs.items()
        if hasattr(bound, name)
    ]
    values = ", ".join(choices or bounds or ["`true`, `false`"] * (bool in kinds))
    default = (
        ""
        if field.is_required() or field.default in (None, {}, ()) or key == "name"
        else f"`{format_value(field.default)}`"
    )
    meaning = str(field.description).replace("|", "\\|")
    return f"| `{key}` | {values} | {default} | {meaning} |"


def json_schema() -> dict[str, Any]:
    """Return the config's JSON Schema, with the short forms that pydantic's own schema lacks."""
    schema = Config.model_json_schema()
    for name, about in schema["$defs"]["Regularizers"]["properties"].items():
        about["anyOf"].append({"type": "boolean"})
        if REGULARIZERS[name].main or REGULARIZERS[name].ablates_fields:
            about["anyOf"].append({"type": "number", "minimum": 0})
    # Only a config with plugins may name other regularizers.
    del schema["$defs"]["Regularizers"]["additionalProperties"]
    schema["if"] = {"not": {"required": ["plugins"]}}
    schema["then"] = {"properties": {"regularizers": {"propertyNames": {"enum": list(REGULARIZERS)}}}}
    schema["properties"]["plugins"]["type"] = ["array", "string"]
    for section in ("data", "model"):
        schema["properties"][section] = {"anyOf": [schema["properties"][section], {"type": "string"}]}
    for about in schema["$defs"]["Data"]["properties"].values():
        if any(option.get("type") == "array" for option in about.get("anyOf", ())):
            about["anyOf"].append({"type": "string"})  # A list of one name may be written as that name.
    data, function = schema["$defs"]["Data"], {"type": "string", "pattern": FUNCTION_PATTERN}
    source = data["properties"]["source"]
    source["anyOf"] = [{"type": source.pop("type"), "enum": source.pop("enum")}, function]
    # A data function says by itself what kind of source it is.
    data["anyOf"] = [{"required": data.pop("required")}, {"required": ["path"], "properties": {"path": function}}]
    for key in ("val", "test"):
        schema["$defs"]["Data"]["properties"][key]["anyOf"] = [
            {"type": "number", "minimum": 0, "exclusiveMaximum": 1},
            {"type": ["string", "null"]},
        ]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "regcli config"}
