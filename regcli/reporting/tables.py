"""Findings as tables of text, the same for the terminal, Markdown and the report."""

import csv
import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from regcli.analysis.comparison import Comparison, Group
from regcli.analysis.metrics import formatted
from regcli.escaping import spreadsheet_cell
from regcli.reporting.sentences import changes, metric_name, replicates, short_key, short_value, span, to_settle, unit
from regcli.store.records import Result
from regcli.store.studies import Effect, Study

CROSSED = (
    "Each half of the validation data is scored at the epoch that the other half picks, "
    "so no score profits from its own choice."
)


@dataclass(frozen=True)
class TextTable:
    title: str
    header: list[str]
    rows: list[list[str]]
    numeric: tuple[int, ...]
    footnote: str = ""


def score_table(result: Result) -> TextTable:
    best = result.best
    assert best
    early = ", stopped early" if result.last and result.epochs < result.config["train"]["epochs"] else ""
    title = (
        f"Best epoch {best.epoch} of {result.epochs}{early}; {result.parameters:,} parameters; "
        f"{result.timings['seconds']:.1f} s of training"
    )
    metrics = dict.fromkeys((result.metric, *(("accuracy",) if result.classes else ("rmse", "mae", "r2")), "loss"))
    splits = {
        name: scores
        for name, scores in (("train", best.train), ("validation", best.val), ("test", best.test))
        if scores
    }
    rows = [
        [metric_name(metric), *(formatted(metric, scores[metric]) for scores in splits.values())] for metric in metrics
    ]
    return TextTable(
        title, ["", *splits], rows, (1, 2, 3), "The validation score picked the epoch, so it is a little optimistic."
    )


def comparison_tables(comparison: Comparison) -> Iterator[TextTable]:
    for data, some in groupby(comparison.groups, lambda group: group.data):
        groups = list(some)
        metric, tested = groups[0].metric, any(group.test is not None for group in groups)

        def row(rank: int, group: Group, metric: str = metric, tested: bool = tested) -> list[str]:
            return [
                str(rank),
                group.name,
                str(group.runs) + (f" ({group.diverged} diverged)" if group.diverged else ""),
                formatted(metric, group.mean),
                span(metric, group.low, group.high),
                formatted(metric, group.gap, signed=True),
                *([formatted(metric, math.nan if group.test is None else group.test)] if tested else []),
                group.verdict,
                changes(group.differs) or ("(none of these)" if group.differs else ""),
            ]

        header = [
            "#",
            "name",
            "runs",
            metric_name(metric),
            "95% interval",
            "gap",
            *["test"] * tested,
            "verdict",
            "settings that differ",
        ]
        lonely = (
            " One seed is always inconclusive; train with --seeds 5."
            if len(groups) > 1 and any(g.runs == 1 for g in groups)
            else ""
        )
        yield TextTable(
            data,
            header,
            [row(*ranked) for ranked in enumerate(groups, 1)],
            (0, 2, 3, 4, 5, *[6] * tested),
            CROSSED + lonely,
        )


def study_table(study: Study) -> TextTable:
    metric, name = study.metric, metric_name(study.metric)

    def effect_cells(effect: Effect | None) -> list[str]:
        return (
            [formatted(metric, effect.mean, True), span(metric, effect.low, effect.high, True), effect.verdict]
            if effect
            else ["", "", "best"]
        )

    def diverged(count: int) -> str:
        return f" ({count} diverged or failed)" if count else ""

    if study.kind == "ablate":
        effects = sorted(
            study.effects, key=lambda effect: (effect.mode, -effect.mean if math.isfinite(effect.mean) else math.inf)
        )
        rows = [
            [
                effect.remedy
                + ("" if isinstance(effect.setting, dict | bool) else f" {short_value(effect.setting)}")
                + diverged(effect.diverged),
                effect.mode.replace("_", " "),
                *effect_cells(effect),
                f"{formatted('loss', effect.loss.mean, True)}{'*' * (effect.loss.verdict in ('helps', 'hurts'))}"
                if effect.loss
                else "",
                to_settle(effect),
            ]
            for effect in effects
        ]
        scores = ", ".join(
            f"{formatted(metric, score)} with {'no regularizer' if arm == 'none' else 'all'}"
            for arm, score in study.scores.items()
        )
        title = f"{'Test' if study.split == 'test' else 'Validation'} {name}: {scores}; {replicates(study)}"
        footnote = (
            "Positive means that the regularizer helps, for the loss too (* beyond noise). "
            f"Negligible is within ±{formatted(metric, study.margin or 0, True).lstrip('+')} "
            f"{unit(metric)} (--margin). Without early_stopping, an arm is scored at its last epoch."
        )
        return TextTable(
            title,
            ["regularizer", "mode", "effect", "95% interval", "verdict", "loss", "to settle"],
            rows,
            (2, 3, 5),
            footnote,
        )
    if study.kind == "sweep":
        rows = [
            [
                short_value(p.value) + diverged(p.diverged),
                f"{p.parameters:,}",
                *(formatted(metric, v) for v in (p.train, p.val, p.last)),
                *effect_cells(p.against_best),
            ]
            for p in study.points
        ]
        header = [
            short_key(str(study.key)),
            "parameters",
            "train",
            "validation",
            "last epoch",
            "against best",
            "95% interval",
            "verdict",
        ]
        return TextTable(
            f"{name[0].upper()}{name[1:]} at the best epoch; {replicates(study)}",
            header,
            rows,
            (0, 1, 2, 3, 4, 5, 6),
            CROSSED,
        )
    start = next((finalist.params for finalist in study.finalists if finalist.is_start), None)
    rows = [
        [
            formatted(metric, f.val),
            "best" if study.best and f.params == study.best.params else "",
            changes(f.params, start) or "the starting config",
        ]
        for f in study.finalists
    ]
    title = f"The leaders of {len(study.trials)} {study.method} trials, again on {replicates(study)}"
    return TextTable(
        title, [f"validation {name}", "verdict", "changes"], rows, (0,), f"The search was ended by {study.ended_by}."
    )


def as_markdown(comparison: Comparison) -> str:
    def escaped(cell: str) -> str:
        return (
            re.sub(r"[\\`*\[\]|~]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(cell.split()))
            .replace("&", "&amp;")
            .replace("<", "&lt;")
        )

    lines = []
    for table in comparison_tables(comparison):
        rule = ["---:" if number in table.numeric else "---" for number in range(len(table.header))]
        rows = [table.header, rule, *([escaped(cell) for cell in row] for row in table.rows)]
        lines += [f"### {escaped(table.title)}", "", *(f"| {' | '.join(row)} |" for row in rows), ""]
    return "\n".join(lines)


def as_csv(comparison: Comparison) -> str:
    fields = ["name", "data", "runs", "diverged", "metric", "mean", "low", "high", "gap", "verdict", "diagnosis"]
    fields += ["test"] * any(group.test is not None for group in comparison.groups)
    settings = list(dict.fromkeys(key for group in comparison.groups for key in group.differs))
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(map(spreadsheet_cell, fields + settings))
    for group in comparison.groups:
        writer.writerow(
            map(spreadsheet_cell, [*(getattr(group, field) for field in fields), *map(group.differs.get, settings)])
        )
    return output.getvalue()
