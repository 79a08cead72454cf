"""A finished run as a model, from its folder alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from regcli.analysis.comparison import setting_of
from regcli.config.load import validated
from regcli.config.schema import Config
from regcli.engine.batches import Inputs
from regcli.engine.checkpoint import read_tensors
from regcli.engine.device import chosen_device
from regcli.errors import SettingError, UserError
from regcli.models.build import build_network
from regcli.seeds import RandomStreams
from regcli.store.finding import find
from regcli.store.folder import RunFolder, damaged
from regcli.store.preprocessing import Preprocessing
from regcli.store.records import Result


class Member(nn.Module):
    """One run's best network, from stored examples to class probabilities or targets in their own units."""

    def __init__(self, result: Result, source: str | None, device: torch.device) -> None:
        super().__init__()
        folder = RunFolder(Path(result.path))
        self.preprocessing, self.config = folder.read_preprocessing(), _trusted_config(result, source)
        self.inputs = Inputs(self.preprocessing, device)
        self.network = build_network(self.config, self.preprocessing, RandomStreams(0, device), download=False)
        try:
            self.network.load_state_dict(read_tensors(folder.weights_file))
        except RuntimeError as error:
            if source:
                raise UserError(
                    f"{source} does not build the network that {folder.path} trained: its tensors differ."
                ) from None
            raise damaged(folder.weights_file, error) from None
        self.network.to(device).eval().requires_grad_(False)

    def outputs(self, stored: Tensor) -> Tensor:
        return self.network(self.inputs.standardized(self.inputs.unit_range(stored)))


@dataclass(frozen=True)
class Prediction:
    """Some inputs and what the model says of them."""

    inputs: list[str]
    values: np.ndarray  # (inputs, classes) probabilities or (inputs, targets); NaN for an input that cannot be read
    classes: list[str]
    unreadable: dict[str, str]

    @property
    def labels(self) -> list[str | None]:
        return [None if np.isnan(row[0]) else self.classes[row.argmax()] for row in self.values]


class Model:
    """The mean of one or more runs' best networks."""

    def __init__(self, paths: Sequence[Path], source: str | None = None, device: str = "auto") -> None:
        self.results, self.device = _chosen_runs(paths), chosen_device(device)
        self.members = [Member(result, source, self.device) for result in self.results]
        self.preprocessing: Preprocessing = self.members[0].preprocessing
        if any(
            (m.preprocessing.classes, m.preprocessing.targets, m.preprocessing.images)
            != (self.preprocessing.classes, self.preprocessing.targets, self.preprocessing.images)
            for m in self.members
        ):
            raise UserError("These runs predict different things, so they cannot be averaged.")

    @property
    def classes(self) -> list[str]:
        return self.preprocessing.classes

    def predict(self, source: Path | str) -> Prediction:
        """For an image, a folder of images, a table or an .npz file. `batches` does the same in bounded memory."""
        parts = list(self.batches(source))
        unreadable = {name: reason for part in parts for name, reason in part.unreadable.items()}
        return Prediction(
            [name for part in parts for name in part.inputs],
            np.concatenate([part.values for part in parts]),
            self.classes,
            unreadable,
        )

    def batches(self, source: Path | str) -> Iterator[Prediction]:
        from regcli.inference.reading import read_inputs

        for some in read_inputs(
            Path(source), self.members[0].config.data, [member.preprocessing for member in self.members]
        ):
            values = np.mean([self._values(member, x) for member, x in zip(self.members, some.xs)], 0)
            values[[name in some.unreadable for name in some.names]] = np.nan
            yield Prediction(some.names, values, self.classes, some.unreadable)

    def _values(self, member: Member, x: np.ndarray) -> np.ndarray:
        outputs = member.outputs(torch.tensor(x, device=self.device)).cpu().double()
        return (
            outputs.softmax(1).numpy()
            if self.classes
            else outputs.numpy() * member.preprocessing.target_std + member.preprocessing.target_mean
        )


def _chosen_runs(paths: Sequence[Path]) -> list[Result]:
    """The runs that are named, the seeds of one setting in a folder, or a study's leader."""
    results = []
    for path in paths:
        found = find([path])
        if found.open_table and found.open_table[0].leader:
            found.results = [result for result in found.results if Path(result.path).name in found.open_table[0].leader]
        if not found.results or found.studies:
            raise UserError(
                " ".join([f"{path} is not one run. Name a run's or a study's own folder.", *found.problems[:3]])
            )
        done = [result for result in found.results if result.status == "done"]
        if not done:
            raise UserError(f"{path} diverged, so it has no model to use.")
        kinds = set(map(setting_of, done))
        if len(kinds) > 1:
            raise UserError(
                f"{path} holds runs of {len(kinds)} different settings. Name the one to use; "
                f"`regcli compare {path} --json` ranks them."
            )
        results += done
    return list({Path(result.path).resolve(): result for result in results}.values())


def _trusted_config(result: Result, source: str | None) -> Config:
    """A folder may come from anyone, so the file that it names is never run. The user has to name it."""
    try:
        config = validated(result.config)
    except SettingError as error:
        raise damaged(Path(result.path) / "result.json", error) from None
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
