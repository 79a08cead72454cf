"""The end of `regcli train`: scores, the diagnosis and what to try next."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from rich.text import Text

from regcli.analysis.arms import Arm
from regcli.analysis.metrics import format_score
from regcli.cli.chart import chart
from regcli.cli.screen import Screen, text, verdict
from regcli.errors import counted
from regcli.reporting.sentences import metric_name, span, transfer_in_words
from regcli.reporting.tables import score_table
from regcli.reporting.training import baselines_in_words, decision_in_words, ensemble_table
from regcli.store.folder import RunFolder
from regcli.store.records import Epoch, Result

Command = Callable[[dict[str, Any]], list[str]]  # the user's own command, with further overrides
MAX_FINDINGS = 10


def loss_chart(history: Sequence[Epoch], epochs: int, width: int, best_epoch: int | None = None) -> Text:
    series = {
        f"{name} loss": [row[f"{s}_loss"] for row in history]
        for s, name in (("train", "training"), ("val", "validation"))
        if f"{s}_loss" in history[0]
    }
    marked = (list(series)[-1], best_epoch - 1) if best_epoch else None
    return chart(
        series, {0: "epoch 1", epochs - 1: str(epochs)}, lambda loss: format_score("loss", loss), width, marked=marked
    )


def show_results(screen: Screen, results: Sequence[Result], command: Command) -> None:
    screen.line()
    for result in results:
        if result.error:
            screen.line(verdict("failed"), f" (seed {result.seed}): {result.error}")
    if not (ended := [result for result in results if result.diagnosis]):
        return
    is_ensemble = len(results) > 1 and "fold" in results[0].config["data"]
    if len(results) == 1:
        _show_one(screen, ended[0])
    elif is_ensemble:
        _show_ensemble(screen, results)
    else:
        _show_seeds(screen, ended)
    for sentence in (decision_in_words(ended), baselines_in_words(ended[0])):
        if sentence:
            screen.line(sentence)
    verdicts = Counter(result.diagnosis.verdict for result in ended if result.diagnosis)
    word, count = verdicts.most_common(1)[0]
    typical = next(result for result in ended if result.diagnosis and result.diagnosis.verdict == word)
    diagnosis = typical.diagnosis
    assert diagnosis
    screen.line()
    _show_findings(screen, typical)
    among = "."
    if len(results) > 1:
        which = f"Fold {typical.config['data']['fold']}" if is_ensemble else f"Seed {typical.seed}"
        among = f" in {count} of {len(results)} networks. {which} is typical:"
    screen.line(text("Diagnosis: ", "bold"), verdict(word), f"{among} {diagnosis.summary}")
    for cause in diagnosis.causes:
        screen.line("  • ", text(cause.cause.capitalize(), "bold"), f": {cause.evidence}.")
    for remark in diagnosis.remarks:
        screen.line(remark)
    for number, advice in enumerate(diagnosis.advice):
        screen.line(text("Try next (untested): " if not number else "Or: ", "bold"), f"{advice.text}.")
        screen.command(*command(advice.overrides))
    screen.line("To find by experiment what holds this model back, and what would help:")
    folder = typical.path if len(results) == 1 else str(Path(typical.path).parent)
    screen.command("regcli", "diagnose", folder if is_ensemble else typical.path)
    screen.line(f"Saved in {folder}", style="dim")


def _show_findings(screen: Screen, result: Result) -> None:
    """Show the problems in the data. They come before the diagnosis, because no regularizer fixes them."""
    if not result.findings:
        return
    screen.line("Check the data first:", style="bold yellow")
    for finding in result.findings[:MAX_FINDINGS]:
        screen.line(f"  • {finding.text}")
    if len(result.findings) > MAX_FINDINGS:
        screen.line(f"  result.json lists {len(result.findings) - MAX_FINDINGS:,} more.")
    screen.line()


def _show_one(screen: Screen, result: Result) -> None:
    best = result.best
    if best is None:
        return
    if screen.console.is_terminal and result.epochs > 1:
        history = RunFolder(Path(result.path)).read_history()
        screen.show(loss_chart(history, result.epochs, min(screen.console.width, 100), best.epoch))
        screen.line()
    table = score_table(result)
    screen.line(table.title, style="bold")
    screen.table(table.header, table.rows, table.numeric)
    if result.transfer:
        screen.line(transfer_in_words(result), style="bold")


def _show_ensemble(screen: Screen, results: Sequence[Result]) -> None:
    if table := ensemble_table(results):
        screen.line(table.title, style="bold")
        screen.table(table.header, table.rows, table.numeric)
        screen.line(table.footnote, style="dim")


def _show_seeds(screen: Screen, results: Sequence[Result]) -> None:
    metric = results[0].metric

    def make_row(result: Result) -> list[str | Text]:
        best = result.best if result.status == "done" else None
        scores = [
            format_score(metric, getattr(best, s)[metric]) if best and getattr(best, s) else ""
            for s in ("train", "val", "test")
        ]
        return [
            str(result.seed),
            str(best.epoch) if best else "",
            *scores,
            verdict(result.diagnosis.verdict if result.diagnosis else "failed"),
        ]

    screen.table(
        ["seed", "best epoch", "train", "validation", "test", "diagnosis"],
        map(make_row, results[:50]),
        right=(1, 2, 3, 4),
    )
    for split, name in (("val", "Validation"), ("test", "Test")):
        if (arm := Arm(results, split)).outcomes:
            estimate = arm.estimate(metric)
            screen.line(
                f"{name} {metric_name(metric)} over {counted(len(results), 'run')}: ",
                text(format_score(metric, estimate.mean), "bold"),
                f" (95% interval {span(metric, *estimate.interval())})",
            )
