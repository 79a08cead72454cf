"""Studies and comparisons on the screen."""

from regcli.analysis.comparison import Comparison
from regcli.analysis.metrics import LOWER_IS_BETTER, formatted
from regcli.cli.chart import chart
from regcli.cli.screen import Cell, Screen, verdict
from regcli.reporting.sentences import conclusion, metric_name, short_value
from regcli.reporting.tables import TextTable, comparison_tables, study_table
from regcli.store.studies import Study


def show_comparison(screen: Screen, comparison: Comparison) -> None:
    tables = list(comparison_tables(comparison))
    for table in tables:
        _show_table(screen, table)
        screen.line()
    if len(tables) > 1:
        screen.line("These tables are scored on different examples, so their scores cannot be compared.", style="dim")
    if tables:
        screen.line(max((table.footnote for table in tables), key=len), style="dim")
    for problem in comparison.problems:
        screen.line(f"Left out: {problem}", style="yellow")


def show_study(screen: Screen, study: Study) -> None:
    screen.line()
    if study.status == "done":
        if study.kind == "sweep":
            _show_sweep_chart(screen, study)
        _show_table(screen, table := study_table(study))
        screen.line(table.footnote, style="dim")
        screen.line()
    for error in study.errors[:5]:
        screen.line(f"A run failed: {error}", style="yellow")
    for sentence in conclusion(study):
        screen.line(sentence, style="bold")
    if study.best:
        screen.command("regcli", "train", study.best.config)
    screen.line(f"Saved in {study.path}", style="dim")


def _show_table(screen: Screen, table: TextTable) -> None:
    def styled(row: list[str]) -> list[Cell]:
        return [verdict(cell) if name == "verdict" else cell for name, cell in zip(table.header, row)]

    screen.line(table.title, style="bold")
    screen.table(table.header, map(styled, table.rows), table.numeric)


def _show_sweep_chart(screen: Screen, study: Study) -> None:
    metric, points = study.metric, study.points
    name = (
        metric_name(metric)
        if metric in LOWER_IS_BETTER
        else "error"
        if metric == "accuracy"
        else f"1 − {metric_name(metric)}"
    )

    def errors(field: str) -> list[float]:
        return [getattr(p, field) if metric in LOWER_IS_BETTER else 1 - getattr(p, field) for p in points]

    series = {f"training {name}": errors("train"), f"validation {name}": errors("val")}
    best = next(number for number, point in enumerate(points) if point.against_best is None)
    ticks = {number: short_value(point.value) for number, point in enumerate(points)}
    screen.show(
        chart(
            series,
            ticks,
            lambda error: formatted(metric, error),
            min(screen.console.width, 100),
            12,
            (f"validation {name}", best),
        )
    )
    screen.line()
