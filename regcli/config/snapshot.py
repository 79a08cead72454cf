"""Finding the local files that a user's Python file imports, by reading the code without running it."""

import ast
import os
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from regcli.errors import UserError
from regcli.seeds import digest

MAX_FILES = 2000
MAX_BYTES = 50_000_000
# These count as installed even in a checkout of their source.
LIBRARIES = {"regcli", "torch", "torchvision", "timm", "numpy", *sys.stdlib_module_names}
PARENT_LEVELS = 3  # how far up to look for a folder that the code adds to sys.path


@dataclass(frozen=True)
class SourceFile:
    path: Path
    content: bytes


@dataclass(frozen=True)
class Snapshot:
    """A user's file, and the local modules that it imports directly or indirectly."""

    main: SourceFile
    imports: dict[str, SourceFile]  # by module name

    @cached_property
    def digest(self) -> str:
        """A hash of the source code. It does not depend on where the files are."""
        return digest(self.main.content, sorted((name, source.content) for name, source in self.imports.items()))


def take_snapshot(file: Path) -> Snapshot:
    """Read a file and its local imports. A module is local unless it is in Python's library or site-packages."""
    scan = _Scan(file)
    main = scan.read(file)
    scan.follow_imports("", main)
    while scan.pending:
        name = scan.pending.pop(0)
        scan.follow_imports(name, scan.imports[name])
    return Snapshot(main, scan.imports)


class _Scan:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.added_folders: list[Path] = []  # those that the code may add to sys.path
        self.imports: dict[str, SourceFile] = {}
        self.pending: list[str] = []
        self.bytes_left = MAX_BYTES

    def read(self, path: Path) -> SourceFile:
        try:
            with path.open("rb") as file:
                content = file.read(self.bytes_left + 1)
        except (OSError, ValueError) as error:
            raise UserError(f"cannot read {path}: {getattr(error, 'strerror', error)}.") from None
        self.bytes_left -= len(content)
        if self.bytes_left < 0 or len(self.imports) >= MAX_FILES:
            raise UserError(
                f"{self.file} and its local imports may have at most {MAX_FILES:,} files and {MAX_BYTES // 10**6} MB. "
                "Install large packages with pip."
            )
        return SourceFile(path, content)

    def follow_imports(self, name: str, source: SourceFile) -> None:
        nodes = _parse(source)
        package = name if source.path.name == "__init__.py" else name.rpartition(".")[0]
        strings = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
        if b"sys.path" in source.content or b"addsitedir" in source.content:
            self.added_folders += _guess_added_folders(source.path, strings)
        for imported in _list_imported_names(nodes, package):
            self.add_module(imported)
        if b"import_module" in source.content or b"__import__" in source.content:
            # The name is computed, so take every module that it could be: those beside the file, and those it mentions.
            for candidate in (package, *(text.rstrip(".") for text in strings if text.strip("."))):
                self.add_module(f"{package}{candidate}" if candidate.startswith(".") else candidate, with_children=True)
            for sibling in [] if name else sorted(source.path.parent.glob("*.py")):
                if sibling != self.file:
                    self.add_module(sibling.stem)

    def add_module(self, name: str, with_children: bool = False) -> None:
        """Add a local module and its parent packages. `package.*` adds the modules that a star import may load."""
        if name.endswith(".*"):
            name, with_children = name.removesuffix(".*"), True
        parts = name.split(".")
        if parts[0] in LIBRARIES or not all(part.isidentifier() and len(part) < 200 for part in parts):
            return
        folder = None
        for depth, part in enumerate(parts):
            prefix = ".".join(parts[: depth + 1])
            if prefix not in self.imports:
                path = _find_in_folder(folder, part) if folder else self.find_top_level(part)
                if path is None:
                    return
                self.imports[prefix] = self.read(path) if path.exists() else SourceFile(path, b"")
                self.pending.append(prefix)
            if self.imports[prefix].path.name != "__init__.py":
                return
            folder = self.imports[prefix].path.parent
        if with_children and folder:
            for child in sorted([*folder.glob("*.py"), *(init.parent for init in folder.glob("*/__init__.py"))]):
                if child.stem != "__init__":
                    self.add_module(f"{name}.{child.stem}")

    def find_top_level(self, name: str) -> Path | None:
        """Return the file of a local top-level module. As in Python, a folder without __init__.py comes last."""
        beside = _find_in_folder(self.file.parent, name)
        on_path = _find_on_python_path(name)
        added = [_find_in_folder(folder, name) for folder in self.added_folders]
        if on_path and is_installed(on_path):
            return beside if beside and beside.exists() else None
        found = [path for path in (beside, *added, on_path) if path]
        return next((path for path in found if path.exists()), found[0] if found else None)


def _parse(source: SourceFile) -> list[ast.AST]:
    """Return the nodes of a file's syntax tree. A file with a syntax error has none; running it reports the error."""
    with warnings.catch_warnings(action="ignore"), suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        return list(ast.walk(ast.parse(source.content)))
    return []


def _list_imported_names(nodes: list[ast.AST], package: str) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package.rsplit(".", node.level - 1)[0] if node.level else None
            module = ".".join(filter(None, [base, node.module]))
            yield from (f"{module}.{alias.name}" for alias in node.names)  # Each name may be a submodule.


def _guess_added_folders(file: Path, strings: list[str]) -> list[Path]:
    """Return the folders that a file may add to sys.path: those above it, and those that its strings name."""
    bases = [*file.parents[: PARENT_LEVELS + 1], Path.cwd()]
    named = [text for text in dict.fromkeys(strings) if 0 < len(text) < 250 and text.isprintable()]
    children = [base / text for base in bases for text in named if os.path.isdir(base / text)]  # noqa: PTH112
    grandchildren = [child / text for child in children for text in named if os.path.isdir(child / text)]  # noqa: PTH112
    return [Path(os.path.normpath(folder)) for folder in (*children, *grandchildren, *bases)]


def _find_in_folder(folder: Path, name: str) -> Path | None:
    """Return a module's file. For a namespace package, that is an __init__.py that does not exist."""
    package = folder / name / "__init__.py"
    with suppress(OSError):
        for path in (package, folder / f"{name}.py"):
            if path.is_file():
                return path
        if package.parent.is_dir():
            return package
    return None


def _find_on_python_path(name: str) -> Path | None:
    """Ask Python's own finders, which know PYTHONPATH and editable installs. They run none of the module's code."""
    for finder in sys.meta_path:
        spec = None if hasattr(finder, "serves_snapshots") else finder.find_spec(name, None)
        if spec and spec.origin:
            path = Path(spec.origin).absolute()
            return path if is_installed(path) or (path.suffix == ".py" and path.is_file()) else None
        if spec and spec.submodule_search_locations:
            return Path(next(iter(spec.submodule_search_locations)), "__init__.py").absolute()
    return None


def is_installed(path: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or path.is_relative_to(
        sysconfig.get_path("stdlib")
    )
