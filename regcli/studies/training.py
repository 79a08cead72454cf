"""`regcli train`: the runs of one config, and for a table the scores of two other models on the same split."""

from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version

import numpy as np

from regcli.analysis import table_baselines
from regcli.analysis.arms import Arm, Replicate, default_margin, replicate_of
from regcli.analysis.calibration import decision_offsets
from regcli.analysis.outcomes import Outcome
from regcli.analysis.tried_moves import drop_harmful_advice
from regcli.config.schema import Config
from regcli.data.dataset import Dataset, Split
from regcli.data.images.cache import cache_folder
from regcli.execution.runner import Runner
from regcli.resources import cores
from regcli.seeds import digest
from regcli.store.folder import DamagedFile, RunFolder, folder_name, locked
from regcli.store.records import Baseline, Result
from regcli.studies.design import configured_design

MOST_CLASSES_FOR_THREADS = 2


def train(runner: Runner, config: Config, seeds: int) -> list[Result]:
    """Return a result for each seed and fold. The folds go into one folder, which stands for their average."""
    design = configured_design(config, seeds)
    configs, parent = design.configs(config), None
    if design.folds:
        parent = runner.folder(folder_name(config, runner.dataset(config).data_id, "folds"), digest(seeds))
    results = drop_harmful_advice(runner.run_all(configs, parent=parent))
    if parent and parent.exists():
        with locked(parent):
            RunFolder(parent).write_config(config)
    if config.data.source != "table":
        return results
    baselines = _score_baselines(runner, configs, results)
    return [result.model_copy(update={"baselines": baselines}) for result in results]


def _score_baselines(runner: Runner, configs: list[Config], results: list[Result]) -> list[Baseline]:
    network, metric = Arm([result for result in results if result.status == "done"]), results[0].metric
    if not network.outcomes or len(results[0].classes) > table_baselines.MAX_CLASSES:
        return []
    datasets = {config.data.fold or 0: runner.dataset(config) for config in configs}
    outputs = dict(zip(datasets, _load_or_predict(list(datasets.values()), runner.options.workers or cores())))

    first = datasets[min(datasets)]
    sample = fitted if (fitted := len(_fitted_examples(first))) < len(first.train) else None
    baselines = []
    for name in (table_baselines.LINEAR, table_baselines.TREES):
        outcomes: dict[Replicate, Outcome] = {}
        for replicate in map(replicate_of, network.results):
            theirs, dataset = outputs[replicate[0]][name], datasets[replicate[0]]
            # They get the decision threshold that suits the metric, as a careful user would give them.
            offsets = decision_offsets(metric, dataset.class_counts, theirs) if results[0].classes else ()
            scorer = replace(network.outcomes[replicate].scorer, offsets=offsets)
            outcomes[replicate] = replace(network.outcomes[replicate], outputs=theirs, scorer=scorer)
        rival = network.with_outcomes(outcomes)
        margin = default_margin(metric, network.score(metric))
        gain = rival.gain_over(network, metric)
        beyond_noise = abs(gain.mean) > max(margin, 2 * (gain.seed_variance + gain.example_variance) ** 0.5)
        baselines.append(
            Baseline(model=name, score=rival.score(metric), gain=gain.mean, beyond_noise=beyond_noise, sample=sample)
        )
    return baselines


def _fitted_examples(dataset: Dataset) -> Split:
    """Return the training examples, or as many of a very large table's as keep time and memory in bounds."""
    most = table_baselines.MAX_VALUES // dataset.preprocessing.shape[0]
    return dataset.train if len(dataset.train) <= most else dataset.train.sample(most)


def _load_or_predict(datasets: list[Dataset], workers: int) -> list[dict[str, np.ndarray]]:
    """Return the two models' validation outputs, which are computed once for each split and then kept in the cache."""
    from joblib import Parallel, delayed

    classes, outputs = len(datasets[0].preprocessing.classes), {}

    def read_arrays(dataset: Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        train = _fitted_examples(dataset)
        return train.x[train.rows], train.y, dataset.val.x[dataset.val.rows]

    # The arrays are copies. They are read again for the fits, so that memory never holds those of all the folds.
    names = [digest(*read_arrays(dataset), classes, version("scikit-learn")) for dataset in datasets]
    for name in names:
        with suppress(DamagedFile):
            outputs[name] = RunFolder(cache_folder() / "baselines" / name).read_outcomes()
    missing = {name: dataset for name, dataset in zip(names, datasets) if name not in outputs}
    # Boosting grows a tree for each class, mostly in Python. Threads would then only wait for each other.
    backend = "loky" if classes > MOST_CLASSES_FOR_THREADS else "threading"
    fits = (delayed(table_baselines.predict_with_baselines)(*read_arrays(one), classes) for one in missing.values())
    for name, fitted in zip(missing, Parallel(min(workers, len(missing) or 1), backend, max_nbytes=None)(fits)):
        outputs[name], entry = fitted, RunFolder(cache_folder() / "baselines" / name)
        with suppress(OSError), locked(entry.path):  # a cache that cannot be written only costs time
            entry.write_outcomes(fitted)
    return [outputs[name] for name in names]
