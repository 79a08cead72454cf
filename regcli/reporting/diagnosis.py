"""A diagnosis in sentences and tables, the same for the terminal and the report."""

import math
from pathlib import Path

from regcli.analysis.metrics import format_score
from regcli.errors import counted, listing
from regcli.reporting.sentences import capitalize, effect_in_words, format_amount, metric_name, span, unit
from regcli.reporting.tables import TextTable
from regcli.store.diagnosis import DiagnosisFindings, Option, Suspect

LIKELY_WRONG = 0.9  # the score from which a suspect is counted on the screen


def describe_scores(found: DiagnosisFindings) -> str:
    if not found.scores or not math.isfinite(found.scores.train):
        return "No run of this config gave a model." if found.scores else "There was no time to train this config."
    metric, where = found.metric, " on the subset" if found.subset else ""
    return (
        f"{capitalize(metric_name(metric))}{where} is {format_score(metric, found.scores.train)} on training data and "
        f"{format_score(metric, found.scores.val)} on validation data."
    )


def describe_subset(found: DiagnosisFindings) -> str | None:
    """Return what the budget would have to be, if it was too short for the config."""
    if not (subset := found.subset):
        return None
    cuts = []
    if subset.examples < subset.full_examples:
        cuts.append(f"{subset.examples:,} of the {subset.full_examples:,} training examples")
    if subset.epochs < subset.full_epochs:
        cuts.append(f"{subset.epochs:,} of the {subset.full_epochs:,} epochs")
    instead = "Only the data was checked."
    if found.scores:
        instead = f"These experiments used {' and '.join(cuts)}, and a gain that such a cut favours is not recommended."
    return (
        f"One run takes about {_describe_time(subset.run_seconds)}, so a diagnosis at full size needs "
        f"--minutes {subset.minutes_needed:g}. {instead}"
    )


def describe_causes(found: DiagnosisFindings) -> list[tuple[str, str]]:
    """Return a heading and a sentence for each cause."""
    causes = [(capitalize(cause.cause), f"{cause.evidence}.") for cause in found.causes]
    if not causes and found.scores and (found.subset or len(found.untried) > len(found.options)):
        return [("No cause found", "the experiments that fitted in the time show none. More --minutes allow more.")]
    if not causes and found.scores:
        return [("No fault found", "no experiment showed a problem that accounts for much of the error.")]
    return causes


def describe_recommendation(found: DiagnosisFindings) -> str:
    if not (best := found.recommended):
        if not found.options:
            return "No change could be tried in the time."
        if found.unconfirmed:
            return f"There was no time to confirm the best change ({_lower(found.unconfirmed)}). Give more --minutes."
        if found.subset and any(option.verdict == "helps" for option in found.options):
            return "Nothing is known to help at full size, so keep the config as it is."
        return "No change that was tried is confirmed to help, so keep the config as it is."
    doubt = "" if best.val.low > 0 else ", so the gain is likely but not certain"
    test = f" On test data, which chose nothing: {effect_in_words(found.metric, best.test)}." if best.test else ""
    over = ", against the given config on the subset" if found.subset else ""
    return f"{best.text}. On fresh seeds{over}, this gives {effect_in_words(found.metric, best.val)}{doubt}.{test}"


def describe_untried(found: DiagnosisFindings) -> list[str]:
    lines = [f"Not tried: {_lower(one.text)}, because {_lower(one.reason)}." for one in found.untried if one.reason]
    if late := [one for one in found.untried if not one.reason]:
        lines.append(f"There was no time to try: {listing([_lower(one.text) for one in late], 3)}.")
    return lines


def describe_measurements(found: DiagnosisFindings, suspects: int, columns: int) -> list[tuple[str, str]]:
    """Return a heading and a sentence on more data, on labels and on columns, of which it names a few."""
    answers = {
        "More data": _describe_more_data(found),
        "Suspect labels": _describe_suspects(found, suspects),
        "Relies on": _describe_columns(found, columns),
    }
    return [(heading, answer) for heading, answer in answers.items() if answer]


def _describe_more_data(found: DiagnosisFindings) -> str | None:
    metric = found.metric
    gains = [
        f"{one.times}x gives {format_amount(metric, one.mean, True)} ({span(metric, one.low, one.high, True)})"
        for one in found.more_data
    ]
    basis = ", from the subset" if found.subset else ""
    return f"{'; '.join(gains)}. This is a forecast of the gain in {metric_name(metric)}{basis}." if gains else None


def _describe_suspects(found: DiagnosisFindings, examples: int) -> str | None:
    if not found.labels_checked:
        return None
    likely = sum(suspect.score >= LIKELY_WRONG for suspect in found.suspects)
    counts = f"{likely:,} of {found.labels_checked:,} look wrong"
    if doubtful := len(found.suspects) - likely:
        counts += f", and {doubtful:,} more are doubtful" if doubtful > 1 else ", and 1 more is doubtful"
    first = [
        f"{name_suspect(suspect)} ({suspect.label}, suggested {suspect.suggested})"
        for suspect in found.suspects[:examples]
    ]
    return f"{counts}. Check first: {', '.join(first)}." if first else f"{counts}."


def _describe_columns(found: DiagnosisFindings, most: int) -> str | None:
    if not found.columns:
        return None
    used = [one for one in found.columns if one.low > 0]
    if not used:
        return "shuffling any one column makes no clear difference."
    named = [f"{one.column} ({format_amount(found.metric, one.mean)})" for one in used]
    return f"{listing(named, most)}, by how much shuffling each one harms {metric_name(found.metric)}."


def name_suspect(suspect: Suspect) -> str:
    """Return a row's number, or an image's name with that of its folder."""
    if not suspect.input.isdecimal():
        return "/".join(Path(suspect.input).parts[-2:])
    return f"row {suspect.input}" + (f" of {Path(suspect.file).name}" if suspect.file else "")


def label_option(option: Option) -> str:
    return f"{option.text} (on fresh seeds)" if option.confirmed else option.text


def options_table(found: DiagnosisFindings, most: int | None = None) -> TextTable:
    metric = found.metric
    rows = [
        [format_score(metric, one.mean, True), span(metric, one.low, one.high, True), one.verdict, label_option(one)]
        for one in found.options[:most]
    ]
    footnote = ""
    if rest := found.options[len(rows) :]:
        hurting = [_lower(option.text) for option in reversed(rest) if option.verdict == "hurts"]
        footnote = f"{len(rest)} more gained less." + (f" These hurt: {listing(hurting, 2)}." if hurting else "")
    title = f"What helps: the gain in validation {metric_name(metric)}"
    header = ["points" if unit(metric) == "points" else "gain", "95% interval", "verdict", "change"]
    return TextTable(title, header, rows, (0, 1), footnote)


def suspects_table(found: DiagnosisFindings, most: int) -> TextTable:
    rows = [
        [name_suspect(one), str(one.label), str(one.suggested), f"{one.score:.2f}", one.split]
        for one in found.suspects[:most]
    ]
    footnote = "Many suspects turn out to be right, so check each one. suspects.csv in the study's folder lists all."
    return TextTable("The most suspect labels", ["input", "label", "suggested", "score", "split"], rows, (3,), footnote)


def _describe_time(seconds: float) -> str:
    return f"{seconds:.2g} s" if seconds < 90 else counted(round(seconds / 60), "minute")


def _lower(words: str) -> str:
    return words[:1].lower() + words[1:]
