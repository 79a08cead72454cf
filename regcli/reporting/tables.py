"""Findings as tables of text, the same for the terminal, Markdown and the report."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import median

from regcli.analysis.arms import Arm
from regcli.analysis.comparison import Comparison, Group
from regcli.analysis.metrics import LOWER_IS_BETTER, format_score
from regcli.escaping import spreadsheet_cell
from regcli.reporting.conclusions import effects_of, rank_regularizers
from regcli.reporting.sentences import (
    capitalize,
    changes,
    format_amount,
    metric_name,
    name_with_strength,
    replicates_in_words,
    short_key,
    short_value,
    shown_metrics,
    span,
)
from regcli.store.records import Result
from regcli.store.studies import AblationStudy, Effect, SearchStudy, Study, SweepStudy

# The one label of a validation score from which the optimism of picking the best epoch has been removed.
CORRECTED = "bias-corrected"
HUGE = 1e12  # from here on, numbers are written with an exponent
ADDED_TO = {"alone": "none", "left_out": "others"}
LOSS_WORDS = {"helps": "better", "hurts": "worse", "negligible": "same", "inconclusive": "unclear"}


@dataclass(frozen=True)
class TextTable:
    title: str
    header: list[str]
    rows: list[list[str]]
    numeric: tuple[int, ...]  # the columns of numbers
    footnote: str = ""


def score_table(result: Result) -> TextTable:
    """Return the scores of a run's saved weights. The bias-corrected column is the one that `compare` shows."""
    best = result.best
    assert best
    early = ", stopped early" if result.last and result.epochs < result.config["train"]["epochs"] else ""
    title = (
        f"Best epoch {best.epoch} of {result.epochs}{early}; {result.parameters:,} parameters; "
        f"{result.timings['seconds']:.1f} s of training"
    )
    metrics = shown_metrics(result)
    arm = Arm([result], problems=[])
    corrected = {metric: arm.score(metric) for metric in metrics} if arm.outcomes and not arm.diverged else {}
    columns = {"train": best.train, "validation": best.val, f"{CORRECTED} validation": corrected, "test": best.test}
    columns = {name: scores for name, scores in columns.items() if scores}
    rows = [[metrics[name], *(format_score(name, scores[name]) for scores in columns.values())] for name in metrics]
    return TextTable(title, ["", *columns], rows, (1, 2, 3, 4))


def comparison_tables(comparison: Comparison, split_ids: bool = False) -> Iterator[TextTable]:
    """Return a table for each data split. Splits with the same description are numbered, unless ids are asked for."""
    blocks = [list(groups) for _, groups in groupby(comparison.groups, lambda group: group.data)]
    descriptions = [groups[0].data if split_ids else groups[0].data.rpartition(" (split ")[0] for groups in blocks]
    seen: Counter[str] = Counter()
    for groups, description in zip(blocks, descriptions):
        seen[description] += 1
        number = f" (split {seen[description]})" if descriptions.count(description) > 1 and not split_ids else ""
        yield _ranking_table(groups, description + number)


def _ranking_table(groups: list[Group], data: str) -> TextTable:
    metric = groups[0].metric
    tests = [math.nan if group.test is None else group.test for group in groups]
    columns = {
        "#": [str(rank) for rank in range(1, len(groups) + 1)],
        "name": [group.name for group in groups],
        "runs": [
            f"{group.runs} ({group.diverged} diverged)" if group.diverged else str(group.runs) for group in groups
        ],
        metric_name(metric): [format_score(metric, group.mean) for group in groups],
        "95% interval": [span(metric, group.low, group.high) for group in groups],
        "gap": [format_score(metric, group.gap, signed=True) for group in groups],
    }
    if any(map(math.isfinite, tests)):
        columns["test"] = [format_score(metric, test) for test in tests]
    numeric = (0, *range(2, len(columns)))
    columns["verdict"] = [group.verdict if group.confirmed else "unconfirmed" for group in groups]
    if groups[0].differs:
        columns["settings that differ"] = [changes(group.differs) or "(none of these)" for group in groups]
    notes = []
    if len(groups) > 1 and any(group.runs == 1 and group.confirmed for group in groups):
        notes.append("One seed is always inconclusive; train with --seeds 5.")
    if not all(group.confirmed for group in groups):
        notes.append("An unconfirmed score is the best of many tries, and partly luck, so it is listed last.")
    title = f"{capitalize(CORRECTED)} validation {metric_name(metric)} on {data}"
    return TextTable(title, list(columns), [list(row) for row in zip(*columns.values())], numeric, " ".join(notes))


def study_table(study: Study) -> TextTable:
    if isinstance(study, AblationStudy):
        return _ablation_table(study)
    if isinstance(study, SweepStudy):
        return _sweep_table(study)
    assert isinstance(study, SearchStudy)
    return _search_table(study)


def _effect_cells(metric: str, effect: Effect, column: Sequence[Effect]) -> list[str]:
    """Return an effect's gain, interval and verdict. An error gets the same decimals throughout the column."""
    widths = [one.high - one.low for one in column if 0 < one.high - one.low < math.inf]
    if metric not in LOWER_IS_BETTER or not widths or not abs(effect.high - effect.low) < HUGE:
        return [format_score(metric, effect.mean, True), span(metric, effect.low, effect.high, True), effect.verdict]
    narrow = max(min(widths), median(widths) / 10)
    decimals = max(0, 1 - math.floor(math.log10(narrow)))  # two digits of a narrow interval's width
    mean, low, high = (f"{number:+,.{decimals}f}" for number in (effect.mean, effect.low, effect.high))
    return [mean, f"{low} to {high}", effect.verdict]


def _ablation_table(study: AblationStudy) -> TextTable:
    metric, rows = study.metric, []

    def add_row(name: str, added_to: str, effect: Effect) -> None:
        loss = LOSS_WORDS[effect.loss.verdict] if effect.loss else ""
        rows.append([name, added_to, *_effect_cells(metric, effect, study.effects), loss])

    for summary in rank_regularizers(study):
        name = name_with_strength(summary.name.rpartition(".")[2], summary.setting)
        for number, effect in enumerate(effects_of(study, summary.name)):
            add_row("" if number else name, ADDED_TO[effect.mode], effect)
        if summary.average:
            add_row("", "average", summary.average)
        if weaker := summary.weaker:
            add_row(name_with_strength("↳ weaker", weaker.setting), ADDED_TO[weaker.mode], weaker)
    scores = f"{format_score(metric, study.scores['none'])} with no regularizer"
    if "all" in study.scores:
        scores += f", {format_score(metric, study.scores['all'])} with all"
    footnote = (
        f"A positive gain means that adding the regularizer improves {metric_name(metric)}. "
        f"Negligible is within {format_amount(metric, study.margin or 0)} either way (--margin). "
        f"Measured on up to {replicates_in_words(study)}, at the last epoch unless early_stopping is on."
    )
    return TextTable(
        f"{'Test' if study.split == 'test' else 'Validation'} {metric_name(metric)}: {scores}",
        ["regularizer", "added to", "gain", "95% interval", "verdict", "loss"],
        rows,
        (2, 3),
        footnote,
    )


def _sweep_table(study: SweepStudy) -> TextTable:
    metric, rows = study.metric, []
    effects = [point.against_best for point in study.points if point.against_best]
    show_sizes = len({point.parameters for point in study.points}) > 1
    for point in study.points:
        value = short_value(point.value) + (f" ({point.diverged} diverged or failed)" if point.diverged else "")
        size = [f"{point.parameters:,}"] if show_sizes else []
        scores = [format_score(metric, score) for score in (point.train, point.val, point.last)]
        against_best = _effect_cells(metric, point.against_best, effects) if point.against_best else ["", "", "best"]
        rows.append([value, *size, *scores, *against_best])
    header = [short_key(str(study.key)), *["parameters"] * show_sizes, "train", "best epoch", "last epoch"]
    header += ["against best", "95% interval", "verdict"]
    title = f"{capitalize(CORRECTED)} validation {metric_name(metric)}, on {replicates_in_words(study)}"
    return TextTable(title, header, rows, tuple(range(len(header) - 1)))


def _search_table(study: SearchStudy) -> TextTable:
    start = next((finalist.params for finalist in study.finalists if finalist.is_start), None)
    rows = [
        [
            format_score(study.metric, finalist.val),
            "best" if study.best and finalist.params == study.best.params else "",
            changes(finalist.params, start) or "the starting config",
        ]
        for finalist in study.finalists
    ]
    title = f"The best of {len(study.trials)} {study.method} trials, run again on {replicates_in_words(study)}"
    header = [f"{CORRECTED} validation {metric_name(study.metric)}", "verdict", "changes"]
    return TextTable(title, header, rows, (0,), f"The search was ended by {study.ended_by}.")


def as_markdown(comparison: Comparison) -> str:
    lines = []
    for table in comparison_tables(comparison, split_ids=True):
        rule = ["---:" if number in table.numeric else "---" for number in range(len(table.header))]
        rows = [table.header, rule, *([_escape_markdown(cell) for cell in row] for row in table.rows)]
        lines += [f"### {_escape_markdown(table.title)}", "", *(f"| {' | '.join(row)} |" for row in rows), ""]
    return "\n".join(lines)


def _escape_markdown(cell: str) -> str:
    one_line = " ".join(cell.split())
    plain = re.sub(r"[\\`*\[\]|~]|(?<!\w)_|_(?!\w)", r"\\\g<0>", one_line)
    return plain.replace("&", "&amp;").replace("<", "&lt;")


def as_csv(comparison: Comparison) -> str:
    fields = ["name", "data", "runs", "diverged", "metric", "mean", "low", "high", "gap", "verdict", "diagnosis"]
    if any(group.test is not None for group in comparison.groups):
        fields.append("test")
    settings = list(dict.fromkeys(key for group in comparison.groups for key in group.differs))
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(map(spreadsheet_cell, fields + settings))
    for group in comparison.groups:
        row = [*(getattr(group, field) for field in fields), *map(group.differs.get, settings)]
        writer.writerow(map(spreadsheet_cell, row))
    return output.getvalue()
