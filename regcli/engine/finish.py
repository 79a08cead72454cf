"""The end of a run: the only look at the test data, the diagnosis, and the files that stay."""

import numpy as np
import torch

from regcli.analysis.baselines import Baselines, baselines
from regcli.analysis.diagnosis import Curves, diagnose
from regcli.analysis.metrics import direction
from regcli.config.schema import CLASS_METRICS, REGRESSION_METRICS
from regcli.engine.batches import BatchLoader
from regcli.engine.checkpoint import write_tensors
from regcli.engine.illustrations import fitted_curve, illustrations
from regcli.engine.run import Run
from regcli.store.records import Snapshot, Transfer


def finish(run: Run) -> None:
    dataset, arrays = run.dataset, run.selection.arrays
    test = BatchLoader(dataset.test, run.val.inputs)
    metrics = ("loss", *(CLASS_METRICS if run.preprocessing.classes else REGRESSION_METRICS))
    outcomes = {
        f"{name}.{what}": getattr(getattr(dataset, name), what) for name in ("val", "test") for what in ("y", "groups")
    }
    outcomes |= {
        "target_std": np.array(run.preprocessing.target_std),
        "target_mean": np.array(run.preprocessing.target_mean),
    }
    outcomes |= {"target_log": np.array([run.scorer.log_targets]), "train.fingerprints": dataset.train_fingerprints}

    def snapshot(which: str, epoch: int) -> Snapshot:
        same_weights = epoch == len(run.history) and "test.last" in outcomes
        outcomes[f"test.{which}"] = outcomes["test.last"] if same_weights else run.outputs(test)
        outcomes[f"val.{which}"] = arrays[which]
        return Snapshot(
            epoch=epoch,
            train=run.scorer.scores(metrics, arrays[f"{which}_train"], run.train_sample.split.y),
            val=run.scorer.scores(metrics, arrays[which], dataset.val.y),
            test=run.scorer.scores(metrics, outcomes[f"test.{which}"], dataset.test.y),
        )

    run.learner.precision = torch.float32  # as in `predict`, which then reproduces the test score
    last = None if run.diverged else snapshot("last", len(run.history))
    outcomes |= fitted_curve(run, "last") if last else {}
    best = None
    if run.best_epoch:
        run.learner.scored.load_state_dict(run.best_weights)
        best = snapshot("best", run.best_epoch)
        outcomes |= {"val.crossed": arrays["crossed"]} | illustrations(run) | fitted_curve(run, "fit")
        write_tensors(run.folder.weights_file, run.best_weights)
    run.folder.write_outcomes(outcomes)
    run.folder.write_history(run.history)

    parameters = sum(parameter.numel() for parameter in run.learner.network.parameters())
    noise = _gap_noise(run) if last and last.val else 0.0
    curves = Curves(
        run.config,
        dataset.problem(run.config),
        run.history,
        run.metric,
        run.best_epoch,
        sum(p.numel() for p in run.learner.parameters),
        len(dataset.train),
        len(dataset.val),
        noise,
        _baselines(run),
    )
    result = dataset.result(run.config, run.folder.path, "diverged" if run.diverged else "done")
    details = {
        "parameters": parameters,
        "epochs": len(run.history),
        "best": best,
        "last": last,
        "transfer": _transfer(run, best) if best and dataset.world else None,
        "diagnosis": diagnose(curves),
        "environment": run.environment,
        "timings": {"seconds": run.seconds, "examples_per_second": len(run.history) * len(dataset.train) / run.seconds},
    }
    run.folder.write_result(result.model_copy(update=details))


def _transfer(run: Run, best: Snapshot) -> Transfer | None:
    split = run.dataset.real[-1] if run.dataset.real else "test" if best.test else "val"
    if not (scores := getattr(best, split)):
        return None
    synthetic, held_out = best.train[run.metric], scores[run.metric]
    return Transfer(
        synthetic=synthetic,
        held_out=held_out,
        gap=direction(run.metric) * (synthetic - held_out),
        split=split,
        real=bool(run.dataset.real),
    )


def _gap_noise(run: Run) -> float:
    """The standard error of the gap in loss, from the luck of which examples were held out."""
    splits = (
        (run.selection.arrays["last"], run.dataset.val),
        (run.selection.arrays["last_train"], run.train_sample.split),
    )
    return float(
        np.sqrt(sum(run.scorer.terms("loss", outputs, split.y).var() / len(split) for outputs, split in splits))
    )


def _baselines(run: Run) -> Baselines:
    train = run.train_sample.split
    val = (run.dataset.val if len(run.dataset.val) else train).sample(1000)
    step = slice(None, None, max(1, max(train.x.shape[1:3]) // 12))
    small = (lambda s: s.x[:, step, step][s.rows]) if run.preprocessing.images else (lambda s: s.x[s.rows, :1000])
    return baselines(small(train), train.y, small(val), val.y, len(run.preprocessing.classes))
