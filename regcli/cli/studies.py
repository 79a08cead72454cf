"""Showing studies and comparisons in the terminal."""

from regcli.analysis.comparison import Comparison
from regcli.analysis.metrics import LOWER_IS_BETTER, format_score
from regcli.cli.chart import chart
from regcli.cli.screen import Cell, Screen, text, verdict
from regcli.reporting.conclusions import advise, conclude
from regcli.reporting.sentences import metric_name, short_value
from regcli.reporting.tables import TextTable, comparison_tables, study_table
from regcli.store.studies import AblationStudy, SearchStudy, Study, SweepStudy


def show_comparison(screen: Screen, comparison: Comparison) -> None:
    tables = list(comparison_tables(comparison))
    for table in tables:
        show_table(screen, table)
        screen.line()
    if len(tables) > 1:
        screen.line("These tables are scored on different examples, so their scores cannot be compared.", style="dim")
    for footnote in dict.fromkeys(table.footnote for table in tables if table.footnote):
        screen.line(footnote, style="dim")
    for problem in comparison.problems:
        screen.line(f"Left out: {problem}", style="yellow")


def show_study(screen: Screen, study: Study) -> None:
    screen.line()
    if study.status == "done" and isinstance(study, AblationStudy):
        _show_ablation(screen, study)
    else:
        if study.status == "done":
            if isinstance(study, SweepStudy):
                _show_sweep_chart(screen, study)
            _show_study_table(screen, study)
            screen.line()
        for sentence in conclude(study):
            screen.line(sentence, style="bold")
    for error in study.errors[:5]:
        screen.line(f"A run failed: {error}", style="yellow")
    if isinstance(study, SearchStudy) and study.best and study.best.gain:
        screen.command("regcli", "train", study.best.config)
    screen.line(f"Saved in {study.path}", style="dim")


def _show_ablation(screen: Screen, study: AblationStudy) -> None:
    for sentence in conclude(study):
        name, _, rest = sentence.partition(" ")
        screen.bullet(text(name, "bold"), f" {rest}")
    screen.line()
    _show_study_table(screen, study)
    if advice := advise(study):
        screen.line(" ".join(advice), style="dim")


def _show_study_table(screen: Screen, study: Study) -> None:
    table = study_table(study)
    show_table(screen, table)
    if table.footnote:
        screen.line(table.footnote, style="dim")


def show_table(screen: Screen, table: TextTable) -> None:
    def colour(row: list[str]) -> list[Cell]:
        return [verdict(cell) if name in ("verdict", "loss") else cell for name, cell in zip(table.header, row)]

    screen.line(table.title, style="bold")
    screen.table(table.header, map(colour, table.rows), table.numeric)


def _show_sweep_chart(screen: Screen, study: SweepStudy) -> None:
    metric, points = study.metric, study.points
    train, val = [point.train for point in points], [point.val for point in points]
    name = metric_name(metric)
    if metric not in LOWER_IS_BETTER:
        train, val = [1 - score for score in train], [1 - score for score in val]
        name = "error" if metric == "accuracy" else f"1 − {name}"
    series = {f"training {name}": train, f"validation {name}": val}
    best = next(index for index, point in enumerate(points) if point.against_best is None)
    ticks = {index: short_value(point.value) for index, point in enumerate(points)}
    width = min(screen.console.width, 100)
    screen.show(
        chart(series, ticks, lambda error: format_score(metric, error), width, 12, (f"validation {name}", best))
    )
    screen.line()
