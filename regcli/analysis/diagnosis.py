"""The diagnosis that every run gets: a verdict on its saved model, with causes, remarks and untested advice."""

from collections.abc import Iterator

from regcli.analysis.advice import advise
from regcli.analysis.causes import find_causes
from regcli.analysis.curves import CLEAR_GAP, Trend, judge_curves, losses_are_finite
from regcli.analysis.fitted_run import POOR_FIT, FittedRun
from regcli.analysis.metrics import format_score
from regcli.store.records import Diagnosis, Verdict

METRIC_NAMES = {"f1": "F1", "auc": "AUC", "rmse": "RMSE", "mae": "MAE", "r2": "R²"}


def diagnose(run: FittedRun) -> Diagnosis:
    verdict: Verdict = "diverged"
    if not run.diverged:
        verdict = judge_curves(run.curves, run.fits_poorly, run.was_brief and not run.excessive_regularizers)
    causes = find_causes(run, verdict)
    return Diagnosis(
        verdict=verdict,
        summary=_summarize(run, verdict),
        causes=causes,
        remarks=[] if run.diverged else list(_remark_on_later_epochs(run)),
        advice=advise(run, verdict, [cause.cause for cause in causes]),
    )


def _summarize(run: FittedRun, verdict: Verdict) -> str:
    if verdict == "diverged":
        last = run.history[-1]
        size = f"{last['train_loss']:.3g}" if losses_are_finite(last) else "NaN or infinite"
        return f"The loss became {size} by epoch {len(run.history)}."

    name = METRIC_NAMES.get(run.metric, run.metric.replace("_", " "))
    scores = f"The {name} of the saved model (epoch {run.model.epoch}) is {_describe_scores(run, run.model.epoch)}."
    base, gap = run.baselines, run.curves.gap
    if verdict == "underfitting" and run.is_outdone:
        simple_score = run.format_error(base.val_errors[base.best_model].mean())
        return f"{scores} Even {base.best_model} scores {simple_score} on validation data."
    if verdict == "underfitting":
        return f"{scores} A constant guess scores {run.format_error(base.constant_error)}."
    if gap is None:
        return f"{scores} With no validation data, overfitting cannot be seen."
    if verdict == "good_fit" and gap.width > CLEAR_GAP:
        return f"{scores} With so few examples, that gap may be chance."
    return scores


def _remark_on_later_epochs(run: FittedRun) -> Iterator[str]:
    val, epochs = run.curves.val, len(run.history)
    if val is None or not run.curves.turns_upward or run.lowest_train_error > POOR_FIT * run.baselines.constant_error:
        return
    lowest, last = (format_score("loss", loss) for loss in (val.values.min(), val.values[-1]))
    rise = f"The validation loss rose from {lowest} at epoch {val.values.argmin() + 1} to {last} at epoch {epochs}"
    if Trend(val.values[run.model.epoch - 1 :], val.scale).has_risen:
        yield f"Later epochs overfit, and were not saved. {rise}, which scores {_describe_scores(run, epochs)}."
    elif run.problem.classification:
        yield f"{rise}, so the saved model's probabilities are likely too confident."


def _describe_scores(run: FittedRun, epoch: int) -> str:
    row = run.history[epoch - 1]
    splits = {"train": "training", "val": "validation"} if run.has_validation else {"train": "training"}
    return " and ".join(
        f"{format_score(run.metric, row[f'{split}_{run.metric}'])} on {name} data" for split, name in splits.items()
    )
