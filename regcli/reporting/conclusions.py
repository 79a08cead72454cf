"""What a study found, in sentences."""

import math

from regcli.analysis.metrics import LOWER_IS_BETTER, format_score
from regcli.errors import listing
from regcli.reporting.sentences import (
    effect_in_words,
    format_amount,
    metric_name,
    name_with_strength,
    short_value,
)
from regcli.store.studies import (
    AblationStudy,
    Effect,
    RegularizerEffect,
    RegularizerSummary,
    SearchStudy,
    Study,
    SweepStudy,
)


def study_title(study: Study) -> str:
    if isinstance(study, SweepStudy):
        return f"Sweep of {study.key} in {study.name}" if study.key else f"Sweep of {study.name}"
    kinds = {"ablate": "Ablation", "tune": "Search", "diagnose": "Diagnosis"}
    return f"{kinds[study.kind]} of {study.name}"


def conclude(study: Study) -> list[str]:
    """Return the study's findings. An ablation has one entry for each regularizer, the most useful first."""
    if study.status == "running":
        return ["This study is unfinished. The command that began it resumes it."]
    if study.status == "failed":
        return ["Every run diverged or failed."]
    if isinstance(study, AblationStudy):
        return [_describe_regularizer(study, summary) for summary in rank_regularizers(study)]
    if isinstance(study, SweepStudy):
        return _conclude_sweep(study)
    assert isinstance(study, SearchStudy)
    return _conclude_search(study)


def rank_regularizers(study: AblationStudy) -> list[RegularizerSummary]:
    """Return an ablation's regularizers: those that help, then the undecided ones, then those that hurt."""
    settings = {effect.remedy: effect.setting for effect in study.effects}
    summaries = study.regularizers or [  # format 1 has only the effects
        RegularizerSummary(name=name, setting=setting, source="config") for name, setting in settings.items()
    ]

    def merit(summary: RegularizerSummary) -> tuple[int, int, float]:
        effect = summary.average or effects_of(study, summary.name)[-1]
        order = {"helps": 1, "hurts": -1}
        loss_order = order.get(effect.loss.verdict, 0) if effect.loss else 0
        return order.get(effect.verdict, 0), loss_order, effect.mean if math.isfinite(effect.mean) else -math.inf

    return sorted(summaries, key=merit, reverse=True)


def effects_of(study: AblationStudy, name: str) -> list[RegularizerEffect]:
    """Return a regularizer's effects. If it has no others beside it, `left_out` only repeats `alone` and is omitted."""
    effects = [effect for effect in study.effects if effect.remedy == name]
    has_others = any(effect.mode == "left_out" and effect.remedy.partition(".")[0] != name for effect in study.effects)
    return effects if has_others else effects[:1]


def advise(study: AblationStudy) -> list[str]:
    """Return what the findings rest on, and what would settle those that are still open."""
    lines = []
    if chosen := [summary for summary in study.regularizers if summary.source == "pilot"]:
        unshown = [f"{one.name}={short_value(one.setting)}" for one in chosen if isinstance(one.setting, dict)]
        including = f", including {' and '.join(unshown)}" if unshown else ""
        lines.append(f"The strengths were chosen on pilot runs with other seeds{including}.")
    if in_network := [summary.name for summary in study.regularizers if summary.source == "network"]:
        lines.append(f"Layers of your own network: {listing(in_network)}.")
    if study.replicates < 2:
        return [*lines, "One seed gives no interval. Run again without --seeds for verdicts."]
    undecided = [effect for effect in study.effects if effect.verdict == "inconclusive"]
    by_seeds = [effect for effect in undecided if effect.seeds_needed and not effect.examples_needed]
    if by_seeds:
        names = listing(dict.fromkeys(effect.remedy for effect in by_seeds))
        option = "--seeds" if study.arguments and not study.arguments.minutes else "--minutes"
        lines.append(f"More runs (a larger {option}) may settle the verdict on {names}.")
    if needed := [effect.examples_needed for effect in undecided if effect.examples_needed]:
        which = "The other open verdicts" if by_seeds else "The open verdicts"
        lines.append(f"{which} need more data: {min(needed):,} held-out examples or more.")
    return lines


def _describe_regularizer(study: AblationStudy, summary: RegularizerSummary) -> str:
    name, metric = name_with_strength(summary.name, summary.setting), study.metric
    effects = effects_of(study, summary.name)
    # The average is the sharper figure. It stands for both effects unless it would hide something.
    average = summary.average
    if len(effects) == 1:
        sentences = [f"{name} {_describe_effect(metric, effects[0])}."]
    elif average and not summary.interaction and all(_agree(effect, average) for effect in effects):
        sentences = [f"{name} {_describe_effect(metric, average)}."]
    else:
        alone, on_top = (_describe_effect(metric, effect) for effect in effects)
        sentences = [f"{name}, alone, {alone}.", f"Added to the others, it {on_top}."]
    if interaction := summary.interaction:
        clear = interaction if interaction.is_clear or not interaction.loss else interaction.loss
        sentences.append(f"Interaction: it does better {'with the others' if clear.mean > 0 else 'alone'}.")
    if weaker := summary.weaker:
        strength = short_value(weaker.setting)
        sentences.append(f"{_judge_weaker(weaker)}: at {strength} it {_describe_effect(metric, weaker)}.")
    if diverged := max(effect.diverged for effect in effects):
        sentences.append(f"{diverged} of the runs diverged or failed.")
    return " ".join(sentences)


def _agree(effect: Effect, average: Effect) -> bool:
    """Return whether the average has every clear verdict of one of its two effects."""
    pairs = ((effect, average), (effect.loss, average.loss))
    return all(one.verdict == mean.verdict for one, mean in pairs if one and mean and one.is_clear)


def _judge_weaker(weaker: Effect) -> str:
    verdicts = {weaker.verdict, weaker.loss.verdict if weaker.loss else None}
    if weaker.verdict == "helps" or ("helps" in verdicts and "hurts" not in verdicts):
        return "A weaker one helps"
    return "A weaker one still hurts" if "hurts" in verdicts else "A weaker one is not shown to help"


def _describe_effect(metric: str, effect: Effect) -> str:
    """Return what is known of an effect, as a predicate: `improves the loss by 0.03; it changes accuracy by ...`."""
    name = "the loss" if metric == "loss" else metric_name(metric)
    if not math.isfinite(effect.mean):
        return "could not be measured"
    if not math.isfinite(effect.high - effect.low):
        return f"{_describe_change(metric, name, effect.mean)} in a single run, which may be noise"
    loss = effect.loss if effect.loss and effect.loss.is_clear and metric != "loss" else None
    on_loss = _describe_change("loss", "the loss", loss.mean) if loss else ""
    if effect.is_clear:
        on_metric = _describe_change(metric, name, effect.mean)
        return f"{on_metric}, {'and' if loss.verdict == effect.verdict else 'but'} {on_loss}" if loss else on_metric
    gain, harm = max(effect.high, 0), max(-effect.low, 0)
    if effect.verdict == "negligible" or min(gain, harm) > max(gain, harm) / 2:
        bounds = f"changes {name} by less than {format_amount(metric, _round_up(metric, max(gain, harm)))} either way"
    else:
        bounds = (
            f"leaves {name} between {_describe_end(metric, harm, 'worse')} and {_describe_end(metric, gain, 'better')}"
        )
    return f"{on_loss}; it {bounds}" if loss else bounds


def _describe_end(metric: str, size: float, direction: str) -> str:
    amount = format_amount(metric, size)
    return f"{amount} {direction}" if any(digit in amount for digit in "123456789") else "unchanged"


def _describe_change(metric: str, name: str, gain: float) -> str:
    return f"{'improves' if gain >= 0 else 'worsens'} {name} by {format_amount(metric, gain)}"


def _round_up(metric: str, bound: float) -> float:
    """Round a bound away from zero at the digits that are shown, so that "less than" stays true."""
    if not bound:
        return 0.0
    step = 10.0 ** (math.floor(math.log10(bound)) - 2) if metric in LOWER_IS_BETTER else 0.001
    return math.ceil(bound / step) * step


def _conclude_search(study: SearchStudy) -> list[str]:
    best, metric = study.best, study.metric
    assert best
    if best.test is None:
        score = (
            f"{format_score(metric, best.val)} validation {metric_name(metric)}, which is optimistic: "
            "there is no test data, and these examples chose it"
        )
    else:
        score = f"{format_score(metric, best.test)} test {metric_name(metric)}"
    if best.gain is None:
        return [f"No setting beat the starting config on fresh seeds. It scores {score}."]
    start, gain = format_score(metric, best.start), effect_in_words(metric, best.gain)
    if best.gain.verdict == "helps":
        return [
            f"The winner scores {score}; the starting config scores {start}.",
            f"{'It gains on validation data' if best.test is None else 'The gain is real'}: {gain}.",
        ]
    judgement = {
        "hurts": "It is in fact worse",
        "negligible": "The difference is negligible",
        "inconclusive": "The difference is inconclusive, and may be noise",
    }[best.gain.verdict]
    return [
        "No setting is clearly better than the starting config.",
        f"The one that leads on validation data scores {score}; the starting config scores {start}.",
        f"{judgement}: {gain}.",
    ]


def _conclude_sweep(study: SweepStudy) -> list[str]:
    best = next(point for point in study.points if point.against_best is None)
    lines = [
        f"Best: {study.key}={short_value(best.value)}, "
        f"with {format_score(study.metric, best.val)} validation {metric_name(study.metric)}."
    ]
    if study.smallest_within_noise is not None:
        lines.append(f"The smallest model within noise of it: {study.key}={short_value(study.smallest_within_noise)}.")
    worse = [point.value for point in study.points if point.against_best and point.against_best.verdict == "hurts"]
    lines.append(
        f"Clearly worse: {study.key}={listing(map(short_value, worse), 10)}."
        if worse
        else "No other value is clearly worse."
    )
    return lines
