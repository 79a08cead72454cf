"""`regcli train`: the runs of one config, and for a table the scores of two other models on the same split."""

from concurrent.futures import ThreadPoolExecutor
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
from regcli.data.dataset import Dataset
from regcli.data.images.cache import cache_folder
from regcli.execution.runner import Runner
from regcli.resources import cores
from regcli.seeds import digest
from regcli.store.folder import DamagedFile, RunFolder, folder_name, locked
from regcli.store.records import Baseline, Result
from regcli.studies.design import configured_design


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
    with ThreadPoolExecutor(cores()) as pool:
        outputs = dict(zip(datasets, pool.map(_load_or_predict, datasets.values())))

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
        baselines.append(Baseline(model=name, score=rival.score(metric), gain=gain.mean, beyond_noise=beyond_noise))
    return baselines


def _load_or_predict(dataset: Dataset) -> dict[str, np.ndarray]:
    """Return the two models' validation outputs, which are computed once for each split and then kept in the cache."""
    (x, new_x), y = (split.x[split.rows] for split in (dataset.train, dataset.val)), dataset.train.y
    preprocessing = dataset.preprocessing
    entry = RunFolder(
        cache_folder() / "baselines" / digest(x, y, new_x, preprocessing.outputs, version("scikit-learn"))
    )
    with suppress(DamagedFile):
        return entry.read_outcomes()
    classes = len(preprocessing.classes)
    outputs = table_baselines.predict_with_baselines(x, y, new_x, classes)
    with suppress(OSError), locked(entry.path):  # a cache that cannot be written only costs time
        entry.write_outcomes(outputs)
    return outputs
