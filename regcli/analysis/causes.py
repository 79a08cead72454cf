"""The causes of a run's verdict. Each is named only on evidence that the other causes would not leave."""

from collections.abc import Iterator

from regcli.analysis.baselines import LINEAR, compare_errors
from regcli.analysis.curves import WIDE_GAP
from regcli.analysis.fitted_run import CLEAR_LEAD, POOR_FIT, FittedRun
from regcli.config.training import NETWORKS
from regcli.errors import counted, listing
from regcli.store.records import Cause, Finding, Verdict

HUGE_STEP, LARGE_STEP = 0.05, 0.01  # learning rates on Adam's scale


def find_causes(run: FittedRun, verdict: Verdict) -> list[Cause]:
    """Return the causes in the data, and then those in the network or its training."""
    if verdict == "diverged":
        rate = run.config.train.learning_rate
        return [
            Cause(cause="learning rate too high", evidence=f"at a rate of {rate:g}, the loss grew instead of falling")
        ]
    causes = [*_find_leakage(run), *_find_shift(run, verdict), *_find_label_noise(run)]
    if verdict == "overfitting" and not any(cause.cause in ("distribution shift", "domain gap") for cause in causes):
        causes += _find_overfitting_causes(run)
    elif verdict == "underfitting":
        causes += _find_underfitting_causes(run)
    elif verdict == "still_improving":
        epochs = counted(len(run.history), "epoch")
        evidence = f"the loss still fell by {run.curves.late_fall[0]:.1%} in the last stretch of {epochs}"
        causes.append(Cause(cause="too few epochs", evidence=evidence))
    return causes


def _quote(finding: Finding) -> str:
    """Return a finding's first sentence as a clause."""
    sentence = finding.text.partition(". ")[0].removesuffix(".")
    return sentence[0].lower() + sentence[1:] if sentence.startswith(("The ", "A ", "Column ")) else sentence


def _find_leakage(run: FittedRun) -> Iterator[Cause]:
    if leaks := [finding for finding in run.findings if finding.kind == "leak"]:
        yield Cause(cause="leakage", evidence="; ".join(map(_quote, leaks[:3])))


def _find_shift(run: FittedRun, verdict: Verdict) -> Iterator[Cause]:
    if verdict != "overfitting":
        return
    if run.problem.synthetic:
        evidence = "every training image is new, so the gap comes from the look of the renders, which validation lacks"
        yield Cause(cause="domain gap", evidence=evidence)
        return
    base = run.baselines
    worse_on_val = compare_errors(base.third_val_errors, base.third_unseen_errors, paired=False)
    signs = []
    if shifts := [finding for finding in run.findings if finding.kind == "shift"]:
        signs.append(_quote(shifts[0]))
    if worse_on_val.exceeds(WIDE_GAP * base.constant_error, 3):
        signs.append(_describe_unseen_scores(run))
    if signs:
        yield Cause(cause="distribution shift", evidence="; ".join(signs))


def _find_label_noise(run: FittedRun) -> Iterator[Cause]:
    base = run.baselines
    worse_on_train = compare_errors(base.third_unseen_errors, base.third_val_errors, paired=False)
    if share := run.config.data.label_noise:
        yield Cause(cause="noisy labels", evidence=f"data.label_noise makes {share:.0%} of the training labels wrong")
    elif run.problem.synthetic or not run.problem.classification:
        return
    # Validation data that is merely easier would not get worse as the network fits more of the training labels.
    elif worse_on_train.exceeds(WIDE_GAP * base.constant_error, 3) and run.curves.turns_upward:
        evidence = f"{_describe_unseen_scores(run)}, and fitting more training labels made validation worse"
        yield Cause(cause="noisy labels", evidence=evidence)


def _describe_unseen_scores(run: FittedRun) -> str:
    base = run.baselines
    return (
        f"{base.best_model} scores {run.format_error(base.third_unseen_errors.mean())} on training examples that it "
        f"has not seen, but {run.format_error(base.third_val_errors.mean())} on validation data"
    )


def _find_overfitting_causes(run: FittedRun) -> list[Cause]:
    """Return the causes in the order of the differences in validation score that show them."""
    base, found = run.baselines, []
    if run.is_beaten_by(LINEAR):
        evidence = (
            f"{LINEAR} does better on validation data, with {run.format_error(base.val_errors[LINEAR].mean())} "
            f"against {run.format_error(run.model.compared_errors.mean())}"
        )
        found.append((run.measure_lead_of(LINEAR).mean, Cause(cause="too much capacity", evidence=evidence)))

    # What a sample of the training data gains says nothing about a training set that is much larger.
    errors, fitted_examples = base.val_errors[base.best_model], len(run.model.train_errors)
    gain = compare_errors(base.third_val_errors, errors, paired=True)
    if 2 * fitted_examples >= run.train_examples and gain.exceeds(CLEAR_LEAD * base.constant_error, 2):
        evidence = (
            f"the validation score of {base.best_model} goes from {run.format_error(base.third_val_errors.mean())} "
            f"to {run.format_error(errors.mean())} when its training data triples to {fitted_examples:,} examples"
        )
        found.append((gain.mean, Cause(cause="too little data", evidence=evidence)))
    return [cause for _, cause in sorted(found, key=lambda entry: -entry[0])]


def _find_underfitting_causes(run: FittedRun) -> list[Cause]:
    rate, loss, base = run.config.train.learning_rate, run.train_loss, run.baselines
    causes = []
    if run.step_size > HUGE_STEP or (run.step_size > LARGE_STEP and (loss.is_jumpy or loss.has_risen)):
        symptom = "the training loss jumps up and down" if loss.is_jumpy else "the training loss stalls"
        evidence = f"{symptom} at a rate of {rate:g}, which is far above the usual one"
        causes.append(Cause(cause="learning rate too high", evidence=evidence))
    if run.excessive_regularizers:
        evidence = f"the strength of {listing(run.excessive_regularizers)} is far above the usual one"
        causes.append(Cause(cause="too much regularization", evidence=evidence))
    if run.was_brief:
        evidence = f"{counted(run.steps, 'step')} at a rate of {rate:g} barely move the weights"
        causes.append(Cause(cause="too little training", evidence=evidence))
    if causes:
        return causes

    simple_error = base.val_errors[base.best_model].mean()
    if run.learned_nothing and simple_error > POOR_FIT * base.constant_error and not run.problem.images:
        evidence = "neither the network nor a linear or nearest-neighbour model does much better than a constant guess"
        return [Cause(cause="limit of the inputs", evidence=evidence)]
    if _is_small(run):
        evidence = (
            f"a network this small leaves a training loss of {loss.values[-1]:.3g} after {counted(run.steps, 'step')} "
            f"at a usual rate, where a constant guess has {base.constant_loss:.3g}"
        )
        return [Cause(cause="too little capacity", evidence=evidence)]
    return []


def _is_small(run: FittedRun) -> bool:
    """Return whether the network is well below its usual size, or has most of its weights frozen."""
    model = run.config.model
    width, depth = NETWORKS.get(str(model.name), (None, None))
    is_narrow = width and model.width and model.width <= width // 4
    is_shallow = depth and model.depth is not None and model.depth <= depth // 3
    return bool(is_narrow or is_shallow or model.freeze)
