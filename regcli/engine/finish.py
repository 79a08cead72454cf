"""The end of a run: the only look at the test data, the diagnosis, and the files that stay."""

import numpy as np

from regcli.analysis.curves import has_diverged, losses_are_finite
from regcli.analysis.diagnosis import diagnose
from regcli.analysis.metrics import direction
from regcli.config.training import CLASS_METRICS, REGRESSION_METRICS
from regcli.engine.decisions import calibrate, describe_decision
from regcli.engine.evaluate import predict
from regcli.engine.evidence import gather_evidence
from regcli.engine.illustrations import epoch_illustrations, fitted_curve, illustrations
from regcli.engine.run import Run
from regcli.engine.tensor_files import write_tensors
from regcli.models.build import count_parameters
from regcli.store.records import Snapshot, Transfer


def finish(run: Run) -> None:
    """Score the last and the best weights, and write the run's files. `result.json` comes last."""
    dataset, progress, arrays = run.dataset, run.progress, run.progress.selection.arrays
    epochs, ended_well = len(progress.history), losses_are_finite(progress.history[-1])

    # The test data is scored without autocast, as in `regcli predict`, which therefore reproduces the score.
    outcomes: dict[str, np.ndarray] = {}
    if ended_well:
        outcomes |= {"test.last": predict(run, run.loaders.test)} | fitted_curve(run, "last")
        outcomes |= epoch_illustrations(run, "last")
    if progress.best_epoch:
        run.state.eval_model.load_state_dict(progress.best_weights)
        outcomes["test.best"] = (
            outcomes["test.last"] if progress.best_epoch == epochs else predict(run, run.loaders.test)
        )
        outcomes |= epoch_illustrations(run, "best")
    run = calibrate(run, outcomes)

    last = best = None
    if ended_well:
        outcomes["val.last"] = arrays["last"]
        last = _score(run, epochs, arrays["last_train"], arrays["last"], outcomes["test.last"])
    if progress.best_epoch:
        outcomes |= {"val.best": arrays["best"], "val.crossed": arrays["crossed"]}
        outcomes |= illustrations(run) | fitted_curve(run, "fit")
        best = _score(run, progress.best_epoch, arrays["best_train"], arrays["best"], outcomes["test.best"])
        weights = run.features.whole_network(progress.best_weights) if run.features else progress.best_weights
        write_tensors(run.folder.weights_file, weights)
    run.folder.write_outcomes(outcomes | _held_out_targets(run))
    run.folder.write_history(progress.history)

    diverged = has_diverged(progress.history[-1], len(run.preprocessing.classes))
    details = {
        "parameters": run.features.backbone.parameters if run.features else count_parameters(run.state.model),
        "epochs": epochs,
        "best": best,
        "last": last,
        "decision": describe_decision(run),
        "transfer": _transfer(run, best) if best and dataset.world else None,
        "diagnosis": diagnose(gather_evidence(run, diverged)),
        "environment": run.environment,
        "timings": {"seconds": progress.seconds, "examples_per_second": epochs * len(dataset.train) / progress.seconds},
    }
    result = dataset.result(run.config, run.folder.path, "diverged" if diverged else "done")
    run.folder.write_result(result.model_copy(update=details))


def _held_out_targets(run: Run) -> dict[str, np.ndarray]:
    """Return what a later comparison needs in order to score the run's outputs without the data."""
    dataset = run.dataset
    return {
        "val.y": dataset.val.y,
        "val.groups": dataset.val.groups,
        "test.y": dataset.test.y,
        "test.groups": dataset.test.groups,
        "target_std": np.array(run.preprocessing.target_std),
        "target_mean": np.array(run.preprocessing.target_mean),
        "target_log": np.array([run.scorer.log_targets]),
        "train.fingerprints": dataset.train_fingerprints,
    }


def _score(run: Run, epoch: int, train: np.ndarray, val: np.ndarray, test: np.ndarray) -> Snapshot:
    """Return every metric for one epoch's outputs on the three splits."""
    metrics = (
        "loss",
        *(CLASS_METRICS if run.preprocessing.classes else REGRESSION_METRICS),
        *run.scorer.positive_metrics,
    )
    return Snapshot(
        epoch=epoch,
        train=run.scorer.scores(metrics, train, run.loaders.train_sample.split.y),
        val=run.scorer.scores(metrics, val, run.dataset.val.y),
        test=run.scorer.scores(metrics, test, run.dataset.test.y),
    )


def _transfer(run: Run, best: Snapshot) -> Transfer | None:
    """Compare the score on synthetic training images with the score on held-out ones, real photos if there are any."""
    split = "test" if best.test else "val"
    if run.dataset.real:
        split = run.dataset.real[-1]
    if not (scores := getattr(best, split)):
        return None
    synthetic, held_out = best.train[run.metric], scores[run.metric]
    gap = direction(run.metric) * (synthetic - held_out)
    return Transfer(synthetic=synthetic, held_out=held_out, gap=gap, split=split, real=bool(run.dataset.real))
