"""Reading YAML as plain values, with the line of every key.

Scalars stay text, and the schema decides what they mean. So `1e-3` can be a number while a column called `no` or `010`
keeps its name. YAML's own typing gets both wrong.
"""

import re
from pathlib import Path
from typing import Any

import yaml

from regcli.errors import UserError

MAX_BYTES = 1_000_000
MAX_DEPTH = 50
MAX_VALUES = 100_000
UNUSUAL_SPACES = "\u00a0\u2000-\u200a\u202f\u3000"

Lines = dict[str, int]  # dotted key -> line number


def read_yaml(path: Path) -> tuple[Any, Lines]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"{path}: cannot read the config: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise UserError(f"{path}: a config may hold 1 MB at most. Data belongs under data.path.")
    return parse_yaml(content, str(path))


def parse_yaml(content: bytes | str, origin: str) -> tuple[Any, Lines]:
    """Return the values in YAML text, and the line of each key. Messages name the text by `origin`."""
    try:
        text = _replace_unusual_spaces(yaml.reader.Reader(content).prefix(len(content)).rstrip("\0"))
        _refuse_deep_nesting(text, origin)
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = f"not valid YAML: {' '.join(filter(None, [error.context, error.problem]))}."
        if r"'\t'" in problem:
            problem = "YAML allows no tab here. Use spaces."
        elif "double-quoted" in problem:
            problem += " Put Windows paths and patterns in single quotes."
        raise UserError(f"{origin}:{mark.line + 1 if mark else 1}: {problem}") from None
    except yaml.reader.ReaderError as error:
        line = content[: error.position].count(b"\n") + 1 if isinstance(content, bytes) else 1
        raise UserError(f"{origin}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    reader = _Reader(origin)
    return (reader.read_node(root, "", 0) if root else None), reader.lines


def write_yaml(document: Any, inline: bool = False) -> str:
    text = yaml.safe_dump(document, sort_keys=False, allow_unicode=True, default_flow_style=inline, width=1_000_000)
    return text.removesuffix("...\n").strip() if inline else text


def _replace_unusual_spaces(text: str) -> str:
    """Replace no-break spaces where YAML needs plain ones. They come with text that is copied from a web page."""
    runs = re.compile(rf"[ {UNUSUAL_SPACES}]+")

    def replace(run: re.Match[str]) -> str:
        before, after = text[run.start() - 1 : run.start()], text[run.end() : run.end() + 1]
        is_syntax = before in "\ufeff\n:,-[{" or after in "\r\n#:,]}"
        return " " * len(run[0]) if is_syntax else run[0]  # Inside a name, the space is part of that name.

    return runs.sub(replace, text)


def _refuse_deep_nesting(content: str, origin: str) -> None:
    depth = 0
    for count, event in enumerate(yaml.parse(content, yaml.SafeLoader)):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        _check_limits(depth, count, origin)


def _check_limits(depth: int, count: int, origin: str) -> None:
    if depth > MAX_DEPTH or count > MAX_VALUES:
        raise UserError(
            f"{origin}: a config may nest {MAX_DEPTH} deep and hold {MAX_VALUES:,} values, aliases included."
        )


class _Reader:
    def __init__(self, origin: str) -> None:
        self.origin, self.count = origin, 0
        self.lines: Lines = {}

    def read_node(self, node: yaml.Node, key: str, depth: int) -> Any:
        self.count += 1
        _check_limits(depth, self.count, self.origin)
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self.read_node(item, key, depth + 1) for item in node.value]
        merged: dict[str, Any] = {}
        mapping: dict[str, Any] = {}
        for name_node, item in node.value:
            line = name_node.start_mark.line + 1
            if not isinstance(name_node, yaml.ScalarNode):
                raise UserError(f"{self.origin}:{line}: a key must be plain text.")
            name = name_node.value
            if name == "<<" and isinstance(item, yaml.MappingNode):
                merged |= self.read_node(item, key, depth + 1)
                continue
            if re.fullmatch(r"\w+:\S+", name):
                raise UserError(f'{self.origin}:{line}: put a space after the colon in "{name}".')
            path = f"{key}.{name}" if key else name
            if name in mapping:
                raise UserError(f'{self.origin}:{line}: "{name}" is already set on line {self.lines[path]}. Keep one.')
            self.lines[path] = line
            mapping[name] = self.read_node(item, path, depth + 1)
        return merged | mapping
