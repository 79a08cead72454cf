"""Loading finished runs as one model, from their folders alone."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from regcli.analysis.comparison import setting_of
from regcli.analysis.metrics import predicted_classes
from regcli.config.load import validate_document
from regcli.config.network_objects import hold_network
from regcli.config.objects import is_in_memory
from regcli.config.schema import Config
from regcli.config.training import NETWORKS
from regcli.data.targets import restore_targets
from regcli.engine.batches import Inputs
from regcli.engine.device import choose_device, full_float32
from regcli.engine.tensor_files import read_tensors
from regcli.errors import SettingError, UserError, counted, listing
from regcli.inference.new_data import NewDataCheck
from regcli.inference.reading import read_inputs, reading_settings
from regcli.models.build import build_network, load_weights
from regcli.models.layers import Calibrate, Mirrored
from regcli.seeds import RandomStreams
from regcli.store.finding import find
from regcli.store.folder import RunFolder, damaged
from regcli.store.preprocessing import Preprocessing
from regcli.store.records import Finding, Result, Skipped


class Member(nn.Module):
    """One run's best network, with its preprocessing."""

    @torch.inference_mode(False)  # the layers of a user's network are found through autograd
    def __init__(self, result: Result, source: str | None, device: torch.device) -> None:
        super().__init__()
        folder = RunFolder(Path(result.path))
        self.preprocessing, self.config = folder.read_preprocessing(), _trusted_config(result, source)
        self.inputs = Inputs(self.preprocessing, device)
        self.network = build_network(self.config, self.preprocessing, RandomStreams(0, device), download=False)
        try:
            load_weights(self.network, read_tensors(folder.weights_file))
        except RuntimeError as error:
            if source:
                given = "The given model" if is_in_memory(source) else source
                raise UserError(
                    f"{given} does not build the network that {folder.path} trained: its tensors differ."
                ) from None
            raise damaged(folder.weights_file, error) from None
        self.network.to(device).eval().requires_grad_(False)

    def outputs(self, stored: Tensor) -> Tensor:
        return self.network(self.inputs.standardize(self.inputs.unit_range(stored)))


@dataclass(frozen=True)
class Prediction:
    """The model's predictions for some inputs."""

    inputs: list[str]
    values: np.ndarray  # (inputs, classes) probabilities or (inputs, targets); NaN for an input that cannot be read
    classes: list[str]
    unreadable: dict[str, str]
    id_column: str | None = None
    ids: list[str] = field(default_factory=list)  # each row's cell in the id column, if the table has one
    findings: list[Finding] = field(default_factory=list)  # how the inputs differ from the training data
    offsets: tuple[float, ...] = ()  # added to the log-probabilities before the largest is taken as the label

    def __repr__(self) -> str:
        columns = counted(self.values.shape[1], "class" if self.classes else "target")
        return f"Prediction({counted(len(self.inputs), 'input')}, {columns})"

    @property
    def skipped(self) -> list[Skipped]:
        return [
            Skipped(input=name.encode(errors="replace").decode(), reason=why) for name, why in self.unreadable.items()
        ]

    @property
    def labels(self) -> list[str | None]:
        predicted = predicted_classes(np.log(self.values.clip(1e-300)), self.offsets)
        return [None if np.isnan(row[0]) else self.classes[index] for row, index in zip(self.values, predicted)]


class Model:
    """The mean of one or more runs' best networks."""

    def __init__(self, paths: Sequence[Path], source: object = None, device: str = "auto") -> None:
        """`source` is the user's own network, if the runs have one: FILE.py:FUNCTION, a module or a function."""
        self._held = hold_network(source) if callable(source) else None
        self._source = self._held.name if self._held else str(source) if source else None
        self.notes: list[str] = []
        found = [result for path in paths for result in _find_runs(path, self.notes)]
        self.results = list({Path(result.path).resolve(): result for result in found}.values())
        if not self.results:
            raise UserError(f"{listing(paths)} diverged, so there is no model to use.")
        self.device = choose_device(device)
        self.members = [Member(result, self._source, self.device) for result in self.results]
        self.preprocessing: Preprocessing = self.members[0].preprocessing
        if any(
            (m.preprocessing.classes, m.preprocessing.targets, m.preprocessing.images)
            != (self.preprocessing.classes, self.preprocessing.targets, self.preprocessing.images)
            for m in self.members
        ):
            raise UserError("These runs predict different things, so they cannot be averaged.")
        decisions = [result.decision for result in self.results if result.decision]
        self.positive = decisions[0].positive if decisions else None
        offsets = [decision.offsets for decision in decisions if decision.offsets]
        self.offsets: tuple[float, ...] = tuple(np.mean(offsets, 0).tolist()) if offsets else ()

    def __repr__(self) -> str:
        return f"Model({listing([result.path for result in self.results], 3)})"

    def set_threshold(self, threshold: float) -> None:
        """Predict the positive class from this probability on, in place of the threshold that training chose."""
        if len(self.classes) != 2:
            raise UserError(f"--threshold needs two classes, and this model has {len(self.classes) or 'none'}.")
        if not 0 <= threshold <= 1:
            raise UserError(f"--threshold must be a probability from 0 to 1, not {threshold:g}.")
        if self.positive is None:  # format 1 stored none, so it is the rarer class of the held-out examples
            outcomes = RunFolder(Path(self.results[0].path)).read_outcomes()
            counts = np.bincount(np.r_[outcomes["val.y"], outcomes["test.y"]], minlength=2)
            self.positive = self.classes[int(counts[1] <= counts[0])]
        shares = {True: 1 - threshold + 1e-12, False: threshold}  # a tie goes to the positive class
        self.offsets = tuple(float(np.log(max(shares[name == self.positive], 1e-300))) for name in self.classes)

    @property
    def classes(self) -> list[str]:
        return self.preprocessing.classes

    @cached_property
    def modules(self) -> list[nn.Module]:
        """Each run's best network in evaluation mode. They are new copies, so changing them does not affect `predict`.

        They take what `preprocess` returns, and give logits or standardized targets. A user's own network gives them
        in its own form, such as probabilities.
        """
        modules = []
        for result in self.results:
            member = Member(result, self._source, self.device)
            network = member.network.requires_grad_(True)
            # The user's or timm's own class is handed over, unless calibration or mirroring has to wrap it.
            is_wrapped = isinstance(network, Mirrored) or isinstance(network[-1], Calibrate)
            modules.append(network if is_wrapped or member.config.model.name in NETWORKS else network[1])
        return modules

    @property
    def module(self) -> nn.Module:
        """The only one of `modules`."""
        self._require_one_run("Use `modules`, or load one run.")
        return self.modules[0]

    def preprocess(self, source: object, overrides: Mapping[str, Any] | None = None) -> Tensor:
        """Return the tensor that `module` takes, for any inputs that `predict` takes."""
        self._require_one_run("Each has its own preprocessing, so load one run.")
        member, xs = self.members[0], []
        data = reading_settings(member.config.data, overrides)
        for batch in read_inputs(source, data, [member.preprocessing], self.start_check()):
            for name, reason in batch.unreadable.items():
                raise UserError(f"The input {name} cannot be read: {reason}.")
            xs.append(batch.xs[0])
        stored = torch.tensor(np.concatenate(xs), device=self.device)
        return member.inputs.standardize(member.inputs.unit_range(stored))

    def _require_one_run(self, advice: str) -> None:
        if len(self.results) > 1:
            raise UserError(f"This model is the average of {len(self.results)} runs. {advice}")

    def predict(
        self, source: object, overrides: Mapping[str, Any] | None = None, check: NewDataCheck | None = None
    ) -> Prediction:
        """Return the predictions for a file or a folder, or for an array, a tensor, a frame, PIL images or a Dataset.

        `overrides` change how a table is read, as in `{"data.encoding": "cp1251"}`.
        """
        check = check or self.start_check()
        parts = list(self.batches(source, overrides, check))
        return Prediction(
            [name for part in parts for name in part.inputs],
            np.concatenate([part.values for part in parts]),
            self.classes,
            {name: reason for part in parts for name, reason in part.unreadable.items()},
            parts[0].id_column,
            [cell for part in parts for cell in part.ids],
            check.findings(),
            self.offsets,
        )

    def batches(
        self, source: object, overrides: Mapping[str, Any] | None = None, check: NewDataCheck | None = None
    ) -> Iterator[Prediction]:
        """Yield what `predict` returns in parts, in bounded memory. The findings collect in `check`."""
        check = check or self.start_check()
        data = reading_settings(self.members[0].config.data, overrides)
        for batch in read_inputs(source, data, [member.preprocessing for member in self.members], check):
            check.add_batch(batch)
            values = np.mean([self._predict_with(member, x) for member, x in zip(self.members, batch.xs)], 0)
            values[[name in batch.unreadable for name in batch.names]] = np.nan
            yield Prediction(
                batch.names, values, self.classes, batch.unreadable, batch.id_column, batch.ids, offsets=self.offsets
            )

    def start_check(self) -> NewDataCheck:
        """Return a fresh comparison of new data with the training data."""
        trained_on, notes = [], []
        for result in self.results:
            try:
                outcomes = RunFolder(Path(result.path)).read_outcomes()
            except UserError:
                outcomes = {}
                notes.append(f"The outcomes of {result.path} are damaged, so its training examples are not recognized.")
            trained_on.append(outcomes.get("train.fingerprints", np.zeros(0, np.int64)))
        return NewDataCheck(self.preprocessing, trained_on, notes)

    def _predict_with(self, member: Member, x: np.ndarray) -> np.ndarray:
        with full_float32(self.device):
            outputs = member.outputs(torch.tensor(x, device=self.device)).cpu().double()
        return outputs.softmax(1).numpy() if self.classes else restore_targets(outputs.numpy(), member.preprocessing)


def _find_runs(path: Path, notes: list[str]) -> list[Result]:
    """Return the run that is named, the seeds of one setting in a folder, or the runs of a study's best setting."""
    found = find([path], check_files=False)
    results, problems = found.results, found.problems
    if found.named_studies and (best := found.named_studies[0].leader):
        results = [result for result in results if Path(result.path).name in best]
        absent = sorted(set(best) - {Path(result.path).name for result in results})
        problems = [next((p for p in problems if name in p), f"The run {name} is missing.") for name in absent]
    elif "-folds-" in path.resolve().name and not problems:
        problems = _find_missing_folds(results)
    if found.studies or not (results or problems):
        raise UserError(f"{path} is not one run. Name a run's or a study's own folder.")
    done = [result for result in results if result.status == "done"]
    if len(settings := set(map(setting_of, done))) > 1:
        raise UserError(
            f"{path} holds runs of {len(settings)} different settings. Name the one to use; "
            f"`regcli compare {path} --json` ranks them."
        )
    if problems:
        raise UserError(
            f"{counted(len(problems), 'run')} in {path} cannot be used, and the average would differ without that. "
            f"{' '.join(problems[:3])} To use only the others, name their folders."
        )
    notes += [f"Left out {result.path}, which {result.status}." for result in results if result.status != "done"]
    return done


def _find_missing_folds(results: list[Result]) -> list[str]:
    """Return a problem for each fold that was never started, or was deleted."""
    present = Counter(result.config["data"].get("fold") or 0 for result in results)
    folds = max((result.config["data"].get("folds") or 0 for result in results), default=0)
    return [
        f"Fold {fold} is missing; the same `regcli train` command trains it."
        for fold in range(folds)
        if present[fold] < max(present.values())
    ]


def _trusted_config(result: Result, source: str | None) -> Config:
    """Return a run's config. A folder may come from anyone, so only a file that the user names is ever run."""
    try:
        config = validate_document(result.config)
    except SettingError as error:
        raise damaged(Path(result.path) / "result.json", error) from None
    if is_in_memory(config.model.name) and not source:
        raise UserError(
            f"{result.path} uses a network that was given as a Python object, and a run folder stores no code. "
            "Pass it again, as in regcli.load(RUN, model=OBJECT), or add --model FILE.py:FUNCTION."
        )
    if config.model.file and not source:
        name = Path(str(config.model.name)).name
        raise UserError(
            f"{result.path} uses a network from a Python file, and a run folder never runs code by itself. "
            f"If you trust the file, add --model {name}."
        )
    if source and not config.model.file:
        raise UserError(f"--model: {result.path} is a {config.model.name}, which needs no file.")
    if source and ".py:" not in source:
        raise UserError(f'--model: "{source}" is not of the form FILE.py:FUNCTION.')
    return config.model_copy(update={"model": config.model.model_copy(update={"name": source})}) if source else config
