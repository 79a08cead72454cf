"""What the schema says of itself: regularizer cards, the config reference and the JSON Schema."""

from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from regcli.config import keys
from regcli.config.load import format_value
from regcli.config.schema import Config
from regcli.errors import UserError, suggest
from regcli.regularizers import REGULARIZERS


def card(name: str) -> list[tuple[str, str]]:
    name = name.lower().replace("-", "_").removeprefix("regularizers.")
    if name not in REGULARIZERS:
        raise UserError(f'Unknown regularizer "{name}". {suggest(name, REGULARIZERS)}')
    kind = REGULARIZERS[name]
    lines = [
        ("What it does", kind.card.does),
        ("When it helps", kind.card.helps),
        ("Usual values", kind.card.usual),
        ("Source", kind.card.source),
    ]
    lines += [(field, str(about.description)) for field, about in kind.model_fields.items()]
    return [*lines, ("Try it", f"regcli train regularizers.{name}=true")]


def reference() -> str:
    """docs/config.md."""
    return "\n".join(_reference_lines())


def _reference_lines() -> Iterator[str]:
    yield from (
        "# Config reference",
        "",
        "`make docs` writes this page from the schema. Only `data` is required. Any key can be overridden as",
        "`KEY=VALUE`, and `KEY=null` restores its default. A setting that can have no effect is refused.",
        "",
        "For completion, save `regcli schema` to a file (or use [config.schema.json](config.schema.json))",
        "and start the config with `# yaml-language-server: $schema=FILE`.",
    )
    fields = dict(keys.fields())
    for section in ("", "data", "model", "train", "tune"):
        yield from ("", f"## {section or 'Top level'}", "", "| Key | Values | Default | Meaning |", "|---|---|---|---|")
        for key, field in fields.items():
            if key.rpartition(".")[0] == section and field.description:
                yield _row(key, field)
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
            yield from (_row(key, field) for key, field in kind.model_fields.items())
    yield ""


def _row(key: str, field: FieldInfo) -> str:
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
        if field.is_required() or field.default in (None, {}) or key == "name"
        else f"`{format_value(field.default)}`"
    )
    meaning = str(field.description).replace("|", "\\|")
    return f"| `{key}` | {values} | {default} | {meaning} |"


def json_schema() -> dict[str, Any]:
    """With the short forms, which pydantic's own schema does not know of."""
    schema = Config.model_json_schema()
    for name, about in schema["$defs"]["Regularizers"]["properties"].items():
        about["anyOf"] += [{"type": "boolean"}] + [{"type": "number", "minimum": 0}] * bool(
            REGULARIZERS[name].main or REGULARIZERS[name].ablates_fields
        )
    for section in ("data", "model"):
        schema["properties"][section] = {"anyOf": [schema["properties"][section], {"type": "string"}]}
    for key in ("target", "columns"):
        schema["$defs"]["Data"]["properties"][key]["anyOf"].append({"type": "string"})
    for key in ("val", "test"):
        schema["$defs"]["Data"]["properties"][key]["anyOf"] = [
            {"type": "number", "minimum": 0, "exclusiveMaximum": 1},
            {"type": ["string", "null"]},
        ]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "regcli config"}
