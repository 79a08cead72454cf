"""Loading a user's Python file, whether it defines a network, a plugin or data.

The file runs from a snapshot of its source and of every local file that it imports. The same snapshot is hashed and
sent to workers, so a run's hash always describes the code that trained it.
"""

import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from regcli.config.snapshot import Snapshot, SourceFile, take_snapshot
from regcli.errors import UserError, suggest

_pinned: dict[Path, Snapshot] = {}


def read_snapshot(file: Path | str) -> Snapshot:
    """Return the file's pinned snapshot, or else read it from disk. No code runs."""
    path = Path(file).absolute()
    return _pinned.get(path) or take_snapshot(path)


def is_pinned(file: Path | str) -> bool:
    return Path(file).absolute() in _pinned


@contextmanager
def pin(snapshots: Iterable[Snapshot]) -> Iterator[None]:
    """Use these snapshots in place of the files on disk, so that an edit cannot change a running command."""
    added = {snapshot.main.path: snapshot for snapshot in snapshots if snapshot.main.path not in _pinned}
    if added and not _pinned:
        _IMPORTER.reset()
    _pinned.update(added)
    for snapshot in added.values():
        _IMPORTER.serve(snapshot)
    try:
        yield
    finally:
        for path in added:
            del _pinned[path]
        if added and not _pinned:
            _IMPORTER.reset()


def load_module(file: Path | str) -> ModuleType:
    """Run a user's file and return it as a module. Errors are raised as UserError, with the file and line."""
    return run_snapshot(read_snapshot(file))


def load_function(name: str) -> Callable[..., Any]:
    """Run the file of FILE.py:FUNCTION, and return that function."""
    file, _, function = name.rpartition(":")
    defined = {key: value for key, value in vars(load_module(file)).items() if callable(value)}
    if function not in defined:
        raise UserError(f'{file} defines no "{function}". {suggest(function, defined)}')
    return defined[function]


def run_snapshot(snapshot: Snapshot) -> ModuleType:
    _IMPORTER.serve(snapshot)
    name = f"regcli_user_{snapshot.digest}"
    module = sys.modules[name] = module_from_spec(_make_spec(name, snapshot.main))
    search_path = list(sys.path)
    sys.path.insert(0, str(snapshot.main.path.parent))  # for compiled modules, which a snapshot does not hold
    try:
        with explain_errors(snapshot.main.path):
            _Loader(snapshot.main).exec_module(module)
    finally:
        sys.path[:] = search_path
    return module


@contextmanager
def explain_errors(file: Path | str) -> Iterator[None]:
    """Wrap a call into a user's file. What it prints goes to standard error, and what it raises becomes UserError."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except UserError:
        raise
    except SyntaxError as error:
        raise UserError(f"{error.filename or file}:{error.lineno or 1}: SyntaxError: {error.msg}.") from None
    except (Exception, SystemExit) as error:
        raise UserError(f"{_find_line(error) or file}: {type(error).__name__}: {str(error).rstrip('.')}.") from None


def locate_in_user_code(error: BaseException) -> BaseException:
    """Return the error, with the file and line added to its message if it passed through user code."""
    if isinstance(error, UserError) or not (place := _find_line(error)):
        return error
    return RuntimeError(f"{place}: {type(error).__name__}: {error}")


def _find_line(error: BaseException) -> str | None:
    """Return FILE:LINE of the innermost line of user code that an error passed through, if there is one."""
    places = [
        f"{frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if isinstance(frame.f_globals.get("__loader__"), _Loader)
    ]
    return places[-1] if places else None


class _Loader(SourceLoader):
    """Load a module from its snapshot. It neither reads nor writes bytecode, which could hide an edit."""

    def __init__(self, source: SourceFile) -> None:
        self.source = source

    def get_filename(self, fullname: str) -> str:
        return str(self.source.path)

    def get_data(self, path: str) -> bytes:
        return self.source.content if path == str(self.source.path) else Path(path).read_bytes()


def _make_spec(name: str, source: SourceFile) -> ModuleSpec:
    spec = ModuleSpec(name, _Loader(source), origin=str(source.path))
    spec.has_location = True
    if source.path.name == "__init__.py":
        spec.submodule_search_locations = [str(source.path.parent)]
    return spec


class _Importer(MetaPathFinder):
    """Answer the imports of loaded files from their snapshots, including imports inside their functions."""

    serves_snapshots = True

    def __init__(self) -> None:
        self.sources: dict[str, SourceFile] = {}
        self.displaced: dict[str, ModuleType] = {}  # modules of the same names that the calling program had imported

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        return _make_spec(name, self.sources[name]) if name in self.sources else None

    def serve(self, snapshot: Snapshot) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        if all(self.sources.get(name) == source for name, source in snapshot.imports.items()):
            return
        # An unchanged module may hold names from a changed one, so all of them are imported again.
        packages = {name.partition(".")[0] for name in snapshot.imports}
        self.displaced = self._unload(packages) | self.displaced
        self.sources |= snapshot.imports

    def reset(self) -> None:
        """Forget all snapshots, and give the calling program its own modules back."""
        self._unload({name.partition(".")[0] for name in self.sources})
        sys.modules.update(self.displaced)
        self.sources, self.displaced = {}, {}

    def _unload(self, packages: set[str]) -> dict[str, ModuleType]:
        """Remove these packages from `sys.modules`. Return the modules that did not come from a snapshot."""
        removed = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in packages}
        return {
            name: module
            for name, module in removed.items()
            if not isinstance(getattr(module, "__loader__", None), _Loader)
        }


_IMPORTER = _Importer()
