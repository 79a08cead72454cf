"""Training the arms of a study, a few more replicates at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from regcli.analysis.arms import Arm
from regcli.config.schema import Config
from regcli.store.records import Result
from regcli.studies.design import Design
from regcli.studies.workspace import Workspace


@dataclass
class ArmTrainer:
    """Numbers the settings of a study, and trains each one only as far as it is asked for.

    Replicate `n` has the same seed and fold in every arm, so any two arms are paired.
    """

    workspace: Workspace
    design: Design
    split: str = "val"
    subfolder: str = ""
    settings: list[tuple[Config, bool]] = field(default_factory=list)
    results: list[list[Result]] = field(default_factory=list)
    _arms: dict[int, tuple[int, Arm]] = field(default_factory=dict)  # each arm as last read, with its replicates

    def add(self, config: Config, at_best: bool = True) -> int:
        """Return the number of the arm that trains `config`, and is scored at its best or its last epoch."""
        if (config, at_best) not in self.settings:
            self.settings.append((config, at_best))
            self.results.append([])
        return self.settings.index((config, at_best))

    def get_arms(self, numbers: Sequence[int], replicates: int) -> list[Arm]:
        """Return these arms with their first `replicates` runs. The missing runs are trained together."""
        missing = [
            (number, replicate)
            for number in dict.fromkeys(numbers)
            for replicate in range(len(self.results[number]), replicates)
        ]
        configs = [self.design.replicate(self.settings[number][0], replicate) for number, replicate in missing]
        results = self.workspace.run_all(configs, self.subfolder, more=replicates > 1)
        for (number, _), result in zip(missing, results):
            self.results[number].append(result)
        for number in numbers:
            if number not in self._arms or self._arms[number][0] != replicates:
                arm = Arm(self.results[number][:replicates], self.split, at_best=self.settings[number][1])
                self._arms[number] = (replicates, arm)
        return [self._arms[number][1] for number in numbers]
