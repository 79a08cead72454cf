"""How well `ablate` reaches verdicts, on real trainings: python benchmarks/ablation.py PART [TABLE]...

verdicts  A default ablation of dropout, l2, early stopping and batch norm on each table, cut to 1,000 rows.
seeds     The same with 2 and 5 seeds, or as in seeds=3,10: the interval that a given processor time buys.
photos    The same on 1,000 photos of cats and dogs at 16 pixels, with augmentation in place of l2.
null      False alarms in studies where no arm differs from another.
cost      The estimated time of a run, which turns --minutes into replicates, against its processor time.

The method was developed on titanic and cmc, and its limit of 80 replicates on cells, cylinder_bands and segment too.
The other tables played no part in that.
"""

import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from common import print_table, real_data

import regcli
from regcli.store.studies import Effect

TABLES = ["cells", "cylinder_bands", "segment", "soybean", "spambase"]  # sick and letter are a further check
REGULARIZERS = {"dropout": 0.3, "l2": 0.001, "early_stopping": True, "batch_norm": True}
HERE: dict[str, Any] = {"workers": 1, "device": "cpu"}
NULL_STUDIES = 100  # for each table
NULL_STAGES = [5, 10, 20]


def table_config(name: str, folder: Path) -> dict[str, Any]:
    """Return the default config for a random 1,000 rows of a table."""
    source = real_data() / ("tables" if name == "titanic" else "table_suite") / f"{name}.csv"
    header, *rows = source.read_text().splitlines()
    kept = np.sort(np.random.default_rng(0).permutation(len(rows))[:1000])
    (folder / source.name).write_text("\n".join([header, *(rows[index] for index in kept)]))
    data = {"source": "table", "path": str(folder / source.name), "task": "classification"}
    target = "Survived" if name == "titanic" else "target"
    return {"name": name, "data": data | {"target": target}, "train": {"metric": "accuracy"}}


def photo_config(folder: Path) -> dict[str, Any]:
    for label in sorted((real_data() / "cats_and_dogs/train").iterdir()):
        (folder / "photos" / label.name).mkdir(parents=True)
        for file in sorted(label.iterdir())[:500]:
            (folder / "photos" / label.name / file.name).symlink_to(file)
    return {
        "name": "photos",
        "data": {"source": "folder", "path": str(folder / "photos"), "image_size": 16},
        "model": {"name": "cnn", "width": 16},
        "train": {"epochs": 20},
        "regularizers": {"dropout": 0.3, "augmentation": True, "early_stopping": True, "batch_norm": True},
    }


def is_decided(effect: Effect) -> bool:
    return effect.verdict != "inconclusive" or effect.loss.verdict != "inconclusive"


def median_width(effects: Sequence[Effect]) -> str:
    return f"{100 * np.median([effect.high - effect.low for effect in effects]):.1f}" if effects else "n/a"


def measure_ablations(configs: Sequence[dict[str, Any]], folder: Path, **arguments: Any) -> Iterator[list[object]]:
    def summarize(name: str, effects: list[Effect], averages: list[Effect], runs: int, seconds: float) -> list[object]:
        on_metric = sum(effect.verdict != "inconclusive" for effect in effects)
        decided = f"{sum(map(is_decided, effects))} of {len(effects)}"
        return [name, decided, on_metric, median_width(effects), median_width(averages), runs, f"{seconds:.0f}"]

    regcli.train(configs[0], {"train.epochs": 1}, runs=folder / "warm-up", **HERE)  # so that imports are not timed
    totals: list[Any] = [[], [], 0, 0.0]
    for config in configs:
        started = time.process_time()
        study = regcli.ablate({"regularizers": REGULARIZERS} | config, runs=folder / "runs", **arguments, **HERE)
        seconds = time.process_time() - started
        averages = [summary.average for summary in getattr(study, "regularizers", ())]
        figures = [study.effects, averages, len(list(Path(study.path).rglob("result.json"))), seconds]
        totals = [total + figure for total, figure in zip(totals, figures)]
        yield summarize(config["name"], *figures)
    if len(configs) > 1:
        yield summarize("all", *totals)


def count_false_alarms(configs: Sequence[dict[str, Any]], folder: Path) -> Iterator[list[object]]:
    """Deal one pool of real runs of one config at random to the ten arms of an ablation, again and again.

    No arm then differs from another, so every `helps` or `hurts` is false. The studies of one table share their runs
    and examples, so they are not independent of each other. Each goes through the same stages as a real one.
    """
    from regcli.analysis.arms import Arm
    from regcli.analysis.sequential import Contrast, Experiment

    alone, left_out = [(1 + n, 0) for n in range(4)], [(9, 5 + n) for n in range(4)]
    contrasts = [Contrast((pair,)) for pair in alone + left_out] + [Contrast(two, 0.5) for two in zip(alone, left_out)]

    def deal_arms(by_fold: list, deals: list, at_best: bool, numbers: Sequence[int], replicates: int) -> list[Arm]:
        def deal(arm: int, n: int) -> Any:
            return by_fold[n % 5][deals[n % 5][arm, n // 5]].model_copy(update={"seed": n})

        return [Arm([deal(arm, n) for n in range(replicates)], at_best=at_best) for arm in numbers]

    random = np.random.default_rng(0)
    for config in configs:
        rounds = 10 * NULL_STAGES[-1] // 5
        pool = regcli.train(config, {"data.folds": 5, "model.width": 64}, seeds=rounds, runs=folder / "runs", **HERE)
        by_fold = [[run for run in pool if run.config["data"]["fold"] == fold] for fold in range(5)]
        alarms = {"staged": 0, "one round": 0}
        for number in range(NULL_STUDIES):
            deals = [random.permutation(rounds).reshape(10, -1) for _ in by_fold]
            get_arms = partial(deal_arms, by_fold, deals, number % 2 == 0)
            for name, stages in (("staged", NULL_STAGES), ("one round", NULL_STAGES[:1])):
                effects = Experiment(get_arms, "accuracy").measure(contrasts, stages).values()
                alarms[name] += any(effect.is_clear or effect.loss.is_clear for effect in effects)
        yield [config["name"], len(pool), NULL_STUDIES, *alarms.values()]


def compare_costs(folder: Path) -> Iterator[list[object]]:
    from regcli.config.load import load
    from regcli.data.loading import loader
    from regcli.studies.budget import CORES, estimate_cost
    from regcli.studies.design import Design

    titanic, digits = table_config("titanic", folder), {"data": {"source": "digits"}, "train": {"epochs": 10}}
    jobs = [
        ("titanic, 20 seeds", titanic, {}, 20),
        ("titanic, 2 epochs", titanic, {"train.epochs": 2}, 20),
        ("titanic, width 16", titanic, {"model.width": 16}, 20),
        ("titanic, batches of 16", titanic, {"train.batch_size": 16, "train.epochs": 10}, 20),
        ("titanic, width 512", titanic, {"model.width": 512}, 1),
        ("titanic, sam", titanic, {"regularizers.sam": True}, 2),
        ("digits, mlp", digits, {"model.name": "mlp"}, 20),
        ("digits, cnn", digits, {"model.name": "cnn"}, 1),
    ]
    regcli.train(titanic, {"train.epochs": 1}, seeds=2, runs=folder / "warm-up", **HERE)
    for name, source, overrides, seeds in jobs:
        config = load(source, overrides)[0]
        estimated = CORES * estimate_cost(config, loader()(config.data), Design(seeds)).seconds([config])
        started = time.process_time()
        regcli.train(source, overrides, seeds=seeds, runs=folder / "runs", **HERE)
        yield [name, f"{estimated:.3f}", f"{(time.process_time() - started) / seeds:.3f}"]


def main(part: str, names: Sequence[str], folder: Path) -> None:
    configs = [table_config(name, folder) for name in names or TABLES]
    header = ["data", "decided", "on accuracy", "median interval", "of the average", "runs", "CPU seconds"]
    if part == "verdicts":
        print_table(header, measure_ablations(configs, folder))
    elif part == "photos":
        print_table(header, measure_ablations([photo_config(folder)], folder))
    elif part.startswith("seeds"):
        for seeds in map(int, part.partition("=")[2].split(",") if "=" in part else (2, 5)):
            print(f"\n--seeds {seeds}")
            print_table(header, measure_ablations(configs, folder / str(seeds), seeds=seeds))
    elif part == "null":
        header = ["data", "runs", "studies", "with a false alarm, staged", "with a false alarm, one round"]
        print_table(header, count_false_alarms(configs if names else configs[2::2], folder))
    elif part == "cost":
        print_table(["job", "estimated seconds a run", "measured"], compare_costs(folder))
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if sys.argv[1:] else "", sys.argv[2:], Path(scratch))
