"""The targets of `regcli diagnose`: python benchmarks/diagnose.py causes|repeat|forecast|labels|minutes [SECONDS] [dev]

SECONDS is each diagnosis's budget. Except under `minutes`, it is counted in processor time on one worker, so that a
busy machine gives the same figures. `dev` takes the data sets on which thresholds were set. `labels` needs cleanlab.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import diagnose_cases as cases
import numpy as np
from common import print_table, real_data

import regcli
from regcli.analysis.arms import Arm
from regcli.config.load import load
from regcli.store.effects import Effect
from regcli.studies import clock

SEEDS = 3
FINE = ("none", "limit of the inputs")  # the cases with nothing to fix


def compare_on_test(given: Any, overrides: dict[str, Any], advised: str, runs: Path) -> Effect:
    """Train both configs on seeds that no diagnosis has used, and return the advised one's gain on test data."""
    new = {"seed": 5000}
    arms = [
        Arm(regcli.train(config, changes, seeds=SEEDS, runs=runs, workers=1), "test")
        for config, changes in ((given, overrides | new), (advised, new))
    ]
    return arms[1].against(arms[0], arms[0].results[0].metric, None, 1)


def score_causes(plan: dict[str, str], seconds: float, folder: Path) -> None:
    confusion: Counter[tuple[str, str]] = Counter()
    better: Counter[str] = Counter()
    worse = 0

    def rows() -> Iterator[list[object]]:
        nonlocal worse
        for case in cases.list_cases(plan, folder):
            found = regcli.diagnose(case.config, case.overrides, minutes=seconds / 60, runs=folder / "runs", workers=1)
            first = found.causes[0].cause if found.causes else "none"
            confusion[case.cause, cases.GROUPS.get(first, first)] += 1
            advice = "none"
            if found.recommended:
                gain = compare_on_test(case.config, case.overrides, found.config, folder / "runs")
                better[case.cause] += gain.mean > 0
                worse += gain.verdict == "hurts"
                advice = f"{gain.mean:+.3g} {found.metric}, {gain.verdict}"
            yield [case.name, first, advice, found.runs, found.seconds]

    print_table(["case", "first cause", "the advice on test data", "runs", "seconds"], rows())
    names = list(dict.fromkeys(cases.CAUSES.values()))
    print()
    print_table(
        ["true cause", *map(str, range(1, len(names) + 1)), "advice better"],
        (
            [f"{number}. {true}", *(confusion[true, named] or "" for named in names), better[true]]
            for number, true in enumerate(names, 1)
        ),
    )
    total, unhealthy = confusion.total(), sum(n for (true, _), n in confusion.items() if true not in FINE)
    print(f"\nFirst cause right: {sum(confusion[name, name] for name in names)} of {total}.")
    print(f"Advice better on test data: {sum(n for true, n in better.items() if true not in FINE)} of {unhealthy}.")
    print(f"Advice worse beyond noise: {worse} of {total}.")


def follow_advice(plan: dict[str, str], seconds: float, folder: Path) -> None:
    """Diagnose the advised config again, until there is no advice. Each data set gives its last case."""

    def rows() -> Iterator[list[object]]:
        for case in cases.list_cases({name: faults.split()[-1] for name, faults in list(plan.items())[::2]}, folder):
            config, overrides, gains = case.config, case.overrides, []
            while len(gains) < 8:
                found = regcli.diagnose(config, overrides, minutes=seconds / 60, runs=folder / "runs", workers=1)
                if not found.recommended:
                    break
                config, overrides = found.config, {}
                gains.append(compare_on_test(case.config, case.overrides, config, folder / "runs").mean)
            yield [case.name, "no" if found.recommended else "yes", ", ".join(f"{gain:+.3g}" for gain in gains)]

    print_table(["case", "ended by itself", "test gain over the start, after each round"], rows())


def score_forecasts(plan: dict[str, str], seconds: float, folder: Path) -> None:
    """Forecast from a subset, as a diagnosis does, and then train on four times as many examples."""
    from regcli.execution.runner import Options, Runner
    from regcli.store.studies import Arguments, DiagnosisStudy
    from regcli.studies.design import study_design
    from regcli.studies.diagnose.measurements import forecast_more_data, measure_scale
    from regcli.studies.experiments import open_experiments
    from regcli.studies.workspace import open_study

    outcomes = []

    def forecast(given: dict[str, Any], overrides: dict[str, Any]) -> Any:
        config, _ = load(given, overrides)
        with Runner(Options(runs=folder / "runs", workers=1)) as runner:
            dataset, budget = runner.dataset(config), clock.Clock.start(None)
            design = study_design(config, dataset, None)
            with (
                open_study(runner, DiagnosisStudy, config, design, Arguments()) as workspace,
                open_experiments(workspace, design, budget) as experiments,
            ):
                scale = measure_scale(config, dataset)
                return forecast_more_data(experiments, config, dataset, scale, 5, budget.end, budget.end)[1][-1], scale

    def rows() -> Iterator[list[object]]:
        cases.POOL = 2000
        for name in plan:
            (case,) = cases.list_cases({name: "healthy"}, folder)
            most = regcli.train(case.config, case.overrides | {"train.epochs": 1}, runs=folder / "runs")[0]
            sizes = [size for size in (50, 100, 200, 400) if 4 * size <= most.examples["train"]]
            for size in sizes or [most.examples["train"] // 4]:
                overrides = case.overrides | {"train.metric": most.metric}
                gain, scale = forecast(case.config, overrides | {"data.limit": size})
                errors = []
                for limit in (size, 4 * size):
                    changes = overrides | {"data.limit": limit, "seed": 5000}
                    results = regcli.train(case.config, changes, seeds=SEEDS, runs=folder / "runs", workers=1)
                    errors.append(scale.error(Arm(results, "test").score(most.metric)))
                truth = errors[0] - errors[1]
                outcomes.append(
                    (gain.low <= truth <= gain.high, abs(gain.mean - truth) / errors[0], abs(truth) / errors[0])
                )
                yield [name, size, *(f"{value:+.3g}" for value in (truth, gain.mean, gain.low, gain.high))]

    print_table(["data", "examples", "true gain on test data", "forecast", "low", "high"], rows())
    covered, errors, of_no_gain = np.array(outcomes).T
    print(f"\nThe interval holds the truth in {covered.sum():.0f} of {len(covered)}.")
    print(f"Median error, as a share of the model's: {np.median(errors):.3f}; of no gain: {np.median(of_no_gain):.3f}.")


def score_labels(plan: dict[str, str], seconds: float, folder: Path) -> None:
    """Plant 10% wrong labels. A label that regcli does not list ranks last, while cleanlab ranks them all."""
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import average_precision_score
    from sklearn.model_selection import cross_val_predict

    from regcli.data.loading import loader
    from regcli.inference.embeddings import embed
    from regcli.studies.diagnose.examples import check_examples

    def compare(config: Any, names: list[str], is_wrong: np.ndarray) -> list[str]:
        loaded, _ = load(config)
        whole, _ = load(config, {"data.val": 0, "data.test": 0})
        dataset, everything = loader()(loaded.data), loader()(whole.data)
        embeddings, x = None, everything.train.x
        if loaded.model.freeze:
            embeddings, x = embed(loaded, dataset, "cpu"), embed(whole, everything, "cpu")[0]
        suspects = check_examples(loaded, dataset, embeddings, 0.06 * seconds).suspects
        ours = {suspect.input: suspect.score for suspect in suspects}
        y = everything.train.y
        x = x.reshape(len(x), -1) / (255 if x.dtype == np.uint8 else 1)
        probabilities = cross_val_predict(LogisticRegression(max_iter=300), x, y, method="predict_proba")
        scores = ([ours.get(name, 0) for name in names], 1 - get_label_quality_scores(y, probabilities))
        return [f"{average_precision_score(is_wrong, some):.3f}" for some in scores]

    def rows() -> Iterator[list[str]]:
        for name in (name for name in plan if name not in cases.REGRESSIONS):
            data, is_wrong = cases.write_wrong_labels(name, folder / name)
            yield [name, *compare({"data": data}, [str(row + 1) for row in range(len(is_wrong))], is_wrong)]
        files, is_wrong = cases.link_photos_wrongly(folder / "photos")
        data = {"source": "folder", "path": str(folder / "photos"), "image_size": 128}
        model = {"name": "mobilenetv3_large_100", "pretrained": True, "freeze": True}
        yield ["cats and dogs", *compare({"data": data, "model": model}, files, is_wrong)]

    print_table(["data", "regcli's average precision", "cleanlab's"], rows())


def time_commands(plan: dict[str, str], seconds: float, folder: Path) -> None:
    """Time whole commands, from the start of Python, on a config with quick runs and on one with slow runs."""
    (case,) = cases.list_cases({next(iter(plan)): "healthy"}, folder)
    photos = {"source": "folder", "path": str(real_data() / "cats_and_dogs"), "image_size": 64}

    def rows() -> Iterator[list[str]]:
        for name, config, command in (
            ("table", case.config, ["diagnose"]),
            ("photos", {"data": photos}, ["diagnose"]),
            ("table", case.config, ["tune"]),
            ("table", case.config, ["tune", "--method", "random"]),
        ):
            (folder / "config.yaml").write_text(json.dumps(config))
            words = [sys.executable, "-m", "regcli", *command, "--minutes", str(seconds / 60), "--workers", "1"]
            started = time.monotonic()
            subprocess.run(words, cwd=folder, check=True, capture_output=True)
            yield [name, " ".join(command), f"{(time.monotonic() - started) / seconds:.0%}"]

    print_table(["data", "command", "share of --minutes used"], rows())


def main() -> None:
    parts = {"causes": score_causes, "repeat": follow_advice, "forecast": score_forecasts}
    parts |= {"labels": score_labels, "minutes": time_commands}
    if len(sys.argv) < 2 or sys.argv[1] not in parts:
        sys.exit(__doc__)
    seconds = next((float(word) for word in sys.argv[2:] if word != "dev"), 120.0)
    if sys.argv[1] != "minutes":
        clock.TIMER = time.process_time
    with tempfile.TemporaryDirectory() as folder:
        parts[sys.argv[1]](cases.DEVELOPMENT if "dev" in sys.argv else cases.EVALUATION, seconds, Path(folder))


if __name__ == "__main__":
    main()
