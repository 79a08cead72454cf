"""Printing. Names come from users' files, so nothing is read as markup and control characters are made visible."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from regcli.escaping import printable, shell_command

Cell = str | Text
COLOURS = {
    **dict.fromkeys(("good_fit", "helps", "best"), "bold green"),
    **dict.fromkeys(("overfitting", "underfitting", "still_improving"), "bold yellow"),
    **dict.fromkeys(("diverged", "failed", "hurts"), "bold red"),
    **dict.fromkeys(("negligible", "inconclusive"), "dim"),
}


def text(words: str, style: str = "") -> Text:
    return Text(printable(words), style)


def verdict(word: str) -> Text:
    return text(word.replace("_", " "), COLOURS.get(word, ""))


class Screen:
    """Standard output, or with `--json` standard error."""

    def __init__(self, stderr: bool = False) -> None:
        self.console = Console(file=sys.stderr if stderr else sys.stdout, markup=False, highlight=False, emoji=False)
        if not self.console.is_terminal:
            self.console.width = 250

    def line(self, *parts: Cell, style: str = "") -> None:
        said = Text.assemble(*(text(part) if isinstance(part, str) else part for part in parts), style=style)
        self.console.print(said, soft_wrap=not self.console.is_terminal)

    def command(self, *words: str) -> None:
        """Never wrapped by us, so that it can be copied whole."""
        self.console.print(text(f"  {shell_command(words)}", "cyan"), soft_wrap=True)

    def show(self, renderable: RenderableType) -> None:
        self.console.print(renderable)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[Cell]], right: Sequence[int] = ()) -> None:
        """`right` are the columns of numbers."""
        cells = [[text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
        if len(cells) > 100 or not self.console.is_terminal:  # Rich takes a millisecond a row
            plain = [[printable(name) for name in header], *([cell.plain for cell in row] for row in cells)]
            widths = [max(map(cell_len, column)) for column in zip(*plain)]
            for row in plain:
                padded = [
                    (" " * (w - cell_len(c)) + c) if n in right else (c + " " * (w - cell_len(c)))
                    for n, (c, w) in enumerate(zip(row, widths))
                ]
                print(" " + "  ".join(padded).rstrip(), file=self.console.file)
            return
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, header_style="dim", collapse_padding=True)
        for number, name in enumerate(header):
            short = max((row[number].cell_len for row in cells), default=0) <= 16
            table.add_column(
                text(name),
                justify="right" if number in right else "left",
                overflow="fold",
                no_wrap=short and " " not in name,
            )
        for cell_row in cells:
            table.add_row(*cell_row)
        self.console.print(table)
