"""`init`, `train` and `predict` beside CatBoost on 17 real tables: python benchmarks/tables.py [TABLE...]

Each split holds out a quarter of a table's rows, which neither side sees until it predicts. The error is 1 − AUC for
two classes, the log loss for more, and the RMSE for a regression. Times are the processor time of one thread, and
regcli's includes its baselines. With --realmlp, pytabkit's RealMLP runs too, on the first split, for as many epochs as
fit in regcli's time.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from common import TABLES, print_table, real_data
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import train_test_split

import regcli
from regcli.config.load import parse_overrides
from regcli.starter.config_file import write_starter

NOT_INPUTS = {"titanic": ["PassengerId", "Name", "Ticket", "Cabin"], "cancer": ["column1"]}  # ids and free text
SMALL_ERROR = 0.01


def read_table(name: str) -> tuple[pd.DataFrame, str]:
    """Return the table, with its target in the column `target`, and its task."""
    if name not in TABLES:
        suite = real_data() / "table_suite"
        return pd.read_csv(suite / f"{name}.csv"), json.loads((suite / "index.json").read_text())[name]["task"]
    file, target, task = TABLES[name]
    names = [f"column{number}" for number in range(1, 33)] if name == "cancer" else None
    table = pd.read_csv(real_data() / "tables" / file, sep=";" if name == "wine" else ",", names=names)
    return table.drop(columns=NOT_INPUTS.get(name, [])).rename(columns={target: "target"}), task


def run_regcli(train: pd.DataFrame, test: pd.DataFrame, task: str, overrides: dict) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["REGCLI_CACHE"] = f"{folder}/cache"
        train.to_csv(f"{folder}/train.csv", index=False)
        test.drop(columns="target").to_csv(f"{folder}/test.csv", index=False)
        config = Path(folder, "config.yaml")
        write_starter(Path(folder, "train.csv"), "target", config, False, {"data.task": task} | overrides)
        results = regcli.train(config, runs=f"{folder}/runs", workers=1)
        model = regcli.load(*(result.path for result in results))
        values = model.predict(f"{folder}/test.csv").values
    if task == "regression":
        return values[:, 0]
    return values[:, [model.classes.index(name) for name in sorted(train.target.unique())]]


def split_columns(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Return the inputs with blank categories spelt out, and the names of the categorical columns."""
    inputs = table.drop(columns="target")
    categories = list(inputs.select_dtypes(exclude="number"))
    return inputs.astype(dict.fromkeys(categories, object)).fillna(dict.fromkeys(categories, "(blank)")), categories


def run_catboost(train: pd.DataFrame, test: pd.DataFrame, task: str) -> np.ndarray:
    from catboost import CatBoostClassifier, CatBoostRegressor

    (x, categories), (new_x, _) = split_columns(train), split_columns(test)
    kind = CatBoostRegressor if task == "regression" else CatBoostClassifier
    model = kind(one_hot_max_size=64, cat_features=categories, thread_count=1, verbose=0, allow_writing_files=False)
    model.fit(x, train.target)
    return model.predict(new_x) if task == "regression" else model.predict_proba(new_x)


def run_realmlp(train: pd.DataFrame, test: pd.DataFrame, task: str, seconds: float) -> np.ndarray:
    """Fit one network, chosen by its validation loss. A short trial shows how many epochs fit in `seconds`."""
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    (x, categories), (new_x, _) = split_columns(train), split_columns(test)
    medians = x.median(numeric_only=True).fillna(0)
    x, new_x = (part.fillna(medians).astype(dict.fromkeys(categories, "category")) for part in (x, new_x))

    def fit(epochs: int):
        options = {"n_epochs": epochs, "n_threads": 1, "device": "cpu", "random_state": 0}
        if task == "regression":
            return RealMLP_TD_Regressor(**options).fit(x, train.target)
        return RealMLP_TD_Classifier(val_metric_name="cross_entropy", use_ls=False, **options).fit(x, train.target)

    short, long = (timed(fit, epochs)[1] for epochs in (1, 6))
    per_epoch = max((long - short) / 5, long / 12)
    model = fit(int(np.clip((seconds - short) / per_epoch, 4, 1024)))
    return model.predict(new_x) if task == "regression" else model.predict_proba(new_x)


def timed(function, *arguments):
    started = time.process_time()
    return function(*arguments), time.process_time() - started


def error(predictions: np.ndarray, test: pd.DataFrame, classes: list[str]) -> float:
    if not classes:
        return root_mean_squared_error(test.target, predictions)
    if len(classes) == 2:
        return 1 - roc_auc_score(test.target == classes[1], predictions[:, 1])
    probabilities = predictions.astype(float).clip(1e-15)
    return log_loss(test.target, probabilities / probabilities.sum(1, keepdims=True), labels=classes)


def measure(name: str, split: int, options: argparse.Namespace) -> dict[str, tuple[float, float]]:
    """Return each model's error and time on one split, and for two classes the rarer one's probability and share."""
    table, task = read_table(name)
    if task == "classification":
        table["target"] = table.target.astype(str)
    strata = table.target if task == "classification" else None
    train, test = train_test_split(table, test_size=0.25, random_state=split, stratify=strata)
    classes = sorted(train.target.unique()) if task == "classification" else []
    fits = {"regcli": timed(run_regcli, train, test, task, parse_overrides(options.set))}
    if not options.alone:
        fits["CatBoost"] = timed(run_catboost, train, test, task)
    if options.realmlp and split == options.splits[0]:
        fits["RealMLP"] = timed(run_realmlp, train, test, task, fits["regcli"][1])
    measured = {model: (error(predictions, test, classes), seconds) for model, (predictions, seconds) in fits.items()}
    if len(classes) == 2:
        rare = train.target.value_counts().idxmin()
        measured["rare"] = (fits["regcli"][0][:, classes.index(rare)].mean(), (test.target == rare).mean())
    return measured


def rows(options: argparse.Namespace) -> Iterator[list[str]]:
    ratios: dict[str, list[float]] = {"CatBoost": [], "RealMLP": []}
    for name in options.tables:
        splits = [measure(name, split, options) for split in options.splits]
        ours, seconds = np.mean([split["regcli"] for split in splits], 0)
        cells = [name, f"{ours:.4g}", f"{seconds:.0f} s"]
        for peer, found in ratios.items():
            if not (both := [(*split["regcli"], *split[peer]) for split in splits if peer in split]):
                cells += ["", ""]
                continue
            ours, _, theirs, seconds = np.mean(both, 0)
            found.append(ours / theirs)
            cells += [
                f"{ours / theirs:.3f}" + " (both small)" * bool(max(ours, theirs) < SMALL_ERROR),
                f"{seconds:.0f} s",
            ]
        rare = [split["rare"] for split in splits if "rare" in split]
        yield [*cells, "{:.3f} / {:.3f}".format(*np.mean(rare, 0)) if rare else ""]
    means = [f"{np.exp(np.log(found).mean()):.3f}" if found else "" for found in ratios.values()]
    yield ["geometric mean", "", "", means[0], "", means[1], "", ""]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    suite = json.loads((real_data() / "table_suite/index.json").read_text())
    parser.add_argument("tables", nargs="*", default=[*suite, *TABLES])
    parser.add_argument("--splits", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="overrides for init")
    parser.add_argument("--realmlp", action="store_true")
    parser.add_argument("--alone", action="store_true", help="run no CatBoost")
    os.environ["OMP_NUM_THREADS"] = "1"
    header = [
        "table",
        "error",
        "time",
        "/ CatBoost",
        "its time",
        "/ RealMLP",
        "its time",
        "rare class: predicted / true",
    ]
    print_table(header, rows(parser.parse_args()))
