"""A study's folder while the study runs: choosing it, training runs into it, and saving the findings."""

import os
import shutil
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from regcli.analysis.arms import Arm
from regcli.config.load import change
from regcli.config.schema import Config
from regcli.config.yaml_text import write_yaml
from regcli.execution.runner import Runner
from regcli.store import atomic
from regcli.store.folder import RunFolder, folder_name, locked
from regcli.store.records import Result
from regcli.store.studies import STUDY_FILE, Arguments, Study
from regcli.studies.design import Design

S = TypeVar("S", bound=Study)


@dataclass
class Workspace(Generic[S]):
    runner: Runner
    study: S  # the record as an earlier command left it, or a new one
    related: list[Path]  # the folders of the same study with other arguments, whose finished runs are reused
    errors: list[str] = field(default_factory=list)

    def run_all(self, configs: Sequence[Config], subfolder: str = "", more: bool = False) -> list[Result]:
        """Return a result for each config. Runs that are not finished here or in a related folder are trained.

        `more` says that further calls will follow, so that all of them can share one set of workers.
        """
        folder = Path(self.study.path, subfolder)
        for config in configs if self.related else ():
            name = folder_name(config, self.runner.dataset(config).data_id)
            _reuse_run([related / subfolder / name for related in self.related], folder / name)
        results = self.runner.run_all(configs, folder, more=more and len(configs) > 1)
        self.errors += [result.error for result in results if result.error]
        return results

    def run_arms(self, configs: Sequence[Config], design: Design, more: bool = False) -> list[list[Result]]:
        """Return the replicates of each config."""
        results = self.run_all([run for config in configs for run in design.configs(config)], more=more)
        return [results[start : start + design.replicates] for start in range(0, len(results), design.replicates)]

    def save_findings(self, study: S, best: Arm | None, best_config: str | None = None) -> S:
        """Finish and write the record. `best` is the arm that stands for the study."""
        runs = [result for result in best.results if result.status != "failed"] if best else []
        summary = {
            "status": "done" if any(result.status == "done" for result in runs) else "failed",
            "leader": [Path(result.path).name for result in runs],
            "errors": list(dict.fromkeys(self.errors)),
        }
        return study.model_copy(update=summary).write(best_config)


@contextmanager
def open_study(
    runner: Runner,
    kind: type[S],
    config: Config,
    design: Design,
    arguments: Arguments,
    *identity: Hashable,
    varied_key: str | None = None,
) -> Iterator[Workspace[S]]:
    """Lock a study's folder, and yield its workspace.

    The study is named after `identity` and the config, apart from `varied_key`. The same or larger budgets continue in
    its folder. Any other arguments get a numbered folder beside it, so that the earlier findings stay as they are.
    """
    dataset = runner.dataset(config)
    constant = change(config, {varied_key: None}) if varied_key else config
    name = folder_name(constant, dataset.data_id, kind.model_fields["kind"].default, design.folds, *identity)
    first = runner.folder(name, arguments.model_dump_json())
    # The first folder's lock covers the numbered ones too, so that no run is trained twice.
    with locked(first, lambda: runner.watcher.say(f"Waiting for another command that is running {first}.")):
        earlier = _read_earlier(first, with_numbered=not runner.options.fresh)
        continued = _find_continued(earlier, arguments)
        request = {"config": config.document(), "arguments": arguments, "replicates": design.replicates}
        if isinstance(continued, kind):
            study = continued.model_copy(update=request)
            if continued.arguments != arguments and continued.status == "done":
                runner.watcher.say(f"Extending {study.path}. Its earlier findings are kept there, under a number.")
        else:
            folder = _free_folder(first)
            folder.mkdir(exist_ok=True)
            details = {"path": str(folder), "name": config.name, "metric": dataset.metric(config)}
            study = kind.model_validate(request | details | {"folds": design.folds}).write()
            if earlier:
                runner.watcher.say(f"{earlier[0].path} had other arguments. It is kept, and its runs are reused.")
        atomic.remove_abandoned_files(Path(study.path))
        yield Workspace(runner, study, [Path(other.path) for other in earlier if other is not continued])


def format_best_config(config: Config) -> str:
    """Return the text of `best.yaml`, which is for training and so has no `tune` section."""
    return write_yaml({section: value for section, value in config.document().items() if section != "tune"})


def _read_earlier(first: Path, with_numbered: bool) -> list[Study]:
    numbered = sorted(first.parent.glob(f"{first.name}-*"), key=lambda folder: (len(folder.name), folder.name))
    folders = [first, *numbered] if with_numbered else [first]
    return [Study.read(folder) for folder in folders if (folder / STUDY_FILE).exists()]


def _find_continued(earlier: list[Study], arguments: Arguments) -> Study | None:
    """Return the study with the same arguments, or else the first one that these arguments extend."""
    same = [study for study in earlier if study.arguments == arguments]
    extended = [study for study in earlier if study.arguments and arguments.extends(study.arguments)]
    return next(iter(same + extended), None)


def _free_folder(first: Path) -> Path:
    folder, number = first, 1
    while (folder / STUDY_FILE).exists():
        number += 1
        folder = first.with_name(f"{first.name}-{number}")
    return folder


def _reuse_run(sources: Sequence[Path], target: Path) -> None:
    """Bring a finished run into this study, so that each study's folder is complete and can be moved by itself."""
    source = next((source for source in sources if RunFolder(source).finished), None)
    if source is None or target.exists():
        return
    partial = target.with_name(".reusing")
    shutil.rmtree(partial, ignore_errors=True)  # a killed command may have left it
    shutil.copytree(source, partial, ignore=shutil.ignore_patterns(".*"), copy_function=_link_or_copy)
    partial.rename(target)


def _link_or_copy(source: str, target: str) -> None:
    """Share large files where the file system allows it. Text files are copied, because users may edit them."""
    try:
        if source.endswith(".safetensors"):
            os.link(source, target)
            return
    except OSError:
        pass
    shutil.copy2(source, target)
