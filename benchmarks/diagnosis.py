"""Plant a condition in real data, check the diagnosis of the run and of its log, and follow the first advice.

python benchmarks/diagnosis.py [development | held-out] [SEED]

The thresholds were set on the development data sets. Report the held-out ones.
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import FASHION, TABLES, print_table, real_data, table

import regcli
from regcli.analysis.metrics import direction
from regcli.store.folder import RunFolder
from regcli.store.records import Result
from regcli.studies.log_diagnosis import diagnose_log

DATA_SETS = {
    "development": ("digits", "titanic", "housing", "spambase", "segment", "concrete"),
    "held-out": ("fashion", "cells", "soybean", "letter", "abalone", "pol", "diamonds", "cancer"),
}
REGRESSIONS = ("concrete", "abalone", "pol", "diamonds")


@dataclass(frozen=True)
class Condition:
    overrides: dict[str, Any]
    verdicts: tuple[str, ...]
    causes: tuple[str, ...]  # any of which is right as the first one


OVERFITS, UNDERFITS = ("overfitting",), ("underfitting",)
CONDITIONS = {
    "too little data": Condition(
        {"data.limit": 60, "model.width": 256, "train.epochs": 100}, OVERFITS, ("too little data", "too much capacity")
    ),
    "noisy labels": Condition(
        {"data.label_noise": 0.3, "data.limit": 600, "train.epochs": 60}, OVERFITS, ("noisy labels",)
    ),
    "too small": Condition(
        {"model.width": 1, "model.depth": 1, "train.epochs": 40}, UNDERFITS, ("too little capacity",)
    ),
    "too much dropout": Condition(
        {"model.width": 16, "regularizers.dropout": 0.9}, UNDERFITS, ("too much regularization",)
    ),
    "too few epochs": Condition(
        {"train.epochs": 3, "train.learning_rate": 2e-4}, ("still_improving",), ("too few epochs",)
    ),
    "wild rate": Condition(
        {"train.learning_rate": 3, "train.epochs": 10}, ("diverged", "underfitting"), ("learning rate too high",)
    ),
    "healthy": Condition(
        {"model.width": 64, "regularizers.dropout": 0.2, "regularizers.l2": 2e-3, "train.epochs": 40}, ("good_fit",), ()
    ),
}


def describe_data(name: str) -> dict[str, Any]:
    if name == "digits":
        return {"source": "digits"}
    if name == "fashion":
        return {"source": "fashion_mnist", "path": FASHION, "val": 0.02, "test": 0.02}
    if name in TABLES:
        return table(name)
    task = "regression" if name in REGRESSIONS else "classification"
    return {
        "source": "table",
        "path": str(real_data() / "table_suite" / f"{name}.csv"),
        "target": "target",
        "task": task,
    }


def list_cases(part: str, seed: int) -> Iterator[tuple[str, str, dict[str, Any], dict[str, Any]]]:
    for name in DATA_SETS[part]:
        data = {"val": 0.25, "test": 0.25, "limit": 3000, "split_seed": seed} | describe_data(name)
        for condition, planted in CONDITIONS.items():
            if condition != "noisy labels" or not (name in REGRESSIONS or name == "housing"):
                yield name, condition, {"seed": seed, "data": data, "model": {"name": "mlp"}}, planted.overrides


def score_on_test_data(result: Result) -> float:
    """Return the saved model's test score, of which more is better."""
    if result.status != "done" or result.best is None:
        return -float("inf")
    return direction(result.metric) * result.best.test[result.metric]


def convert_to_log(result: Result) -> dict[str, list[float]]:
    """Return the run's curves under Keras's names, with the running training loss and a classifier's accuracy."""
    history = RunFolder(Path(result.path)).read_history()
    columns = {"loss": "running_loss", "val_loss": "val_loss"}
    if result.classes:
        columns |= {"accuracy": "train_accuracy", "val_accuracy": "val_accuracy"}
    return {name: [row[column] for row in history] for name, column in columns.items()}


def check_case(condition: str, result: Result, advised: Result | None, tally: Counter[tuple[str, bool]]) -> list[str]:
    planted, diagnosis = CONDITIONS[condition], result.diagnosis
    assert diagnosis

    def mark(question: str, answer: str, is_right: bool) -> str:
        tally[question, is_right] += 1
        return answer if is_right else f"{answer} (wrong)"

    # The best epoch may come before the planted overfitting sets in. The diagnosis must then say so in its remark.
    only_later = planted.verdicts == OVERFITS and diagnosis.verdict == "good_fit" and bool(diagnosis.remarks)
    verdict = diagnosis.verdict + ", later epochs overfit" * only_later
    log_verdict = diagnose_log(convert_to_log(result)).verdict
    cause = next((cause.cause for cause in diagnosis.causes), "")
    cells = [
        mark("The run's verdict is right", verdict, only_later or diagnosis.verdict in planted.verdicts),
        mark("The log's verdict is right", log_verdict, log_verdict in planted.verdicts),
        cause and mark("A first cause that is named is right", cause, cause in planted.causes),
    ]
    if advised is None:
        return [*cells, ""]
    before, after = score_on_test_data(result), score_on_test_data(advised)
    change = f"{diagnosis.advice[0].text}: {abs(before):.4g} to {abs(after):.4g}"
    return [*cells, mark("The first advice raises the test score", change, after > before)]


def main(part: str, seed: int, runs: str) -> None:
    tally: Counter[tuple[str, bool]] = Counter()

    def train(config: dict[str, Any], overrides: dict[str, Any]) -> Result:
        return regcli.train(config, overrides, runs=runs, workers=1)[0]

    def list_rows() -> Iterator[list[str]]:
        for name, condition, config, overrides in list_cases(part, seed):
            result = train(config, overrides)
            advice = result.diagnosis.advice if result.diagnosis else []
            advised = train(config, overrides | advice[0].overrides) if advice else None
            yield [name, condition, *check_case(condition, result, advised, tally)]

    print_table(["data", "planted", "run", "log", "first cause", "first advice"], list_rows())
    for question in dict.fromkeys(question for question, _ in tally):
        print(f"{question} in {tally[question, True]} of {tally[question, True] + tally[question, False]}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1] if len(sys.argv) > 1 else "held-out", int(sys.argv[2]) if len(sys.argv) > 2 else 0, folder)
