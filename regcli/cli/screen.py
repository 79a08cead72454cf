"""Printing. Names come from users' files, so nothing is read as markup, and control characters are made visible."""

import sys
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.text import Text

from regcli.escaping import printable, shell_command

Cell = str | Text
COLOURS = {
    **dict.fromkeys(("good_fit", "helps", "best", "better"), "bold green"),
    **dict.fromkeys(("overfitting", "underfitting", "still_improving"), "bold yellow"),
    **dict.fromkeys(("diverged", "failed", "hurts", "worse"), "bold red"),
    **dict.fromkeys(("negligible", "inconclusive", "unconfirmed", "same", "unclear"), "dim"),
}
GAP = "  "  # between two columns
SHORT_CELL = 16  # a column of text up to this wide is not wrapped
NARROWEST_LAST_COLUMN = 24  # with less room than this, a last column of text goes below its row


def text(words: str, style: str = "") -> Text:
    return Text(printable(words), style)


def verdict(word: str) -> Text:
    return text(word.replace("_", " "), COLOURS.get(word, ""))


def _as_text(cell: Cell) -> Text:
    return text(cell) if isinstance(cell, str) else cell


class Screen:
    """Standard output, or with `--json` standard error."""

    def __init__(self, stderr: bool = False) -> None:
        self.console = Console(file=sys.stderr if stderr else sys.stdout, markup=False, highlight=False, emoji=False)
        if not self.console.is_terminal:
            self.console.width = 250

    def line(self, *parts: Cell, style: str = "") -> None:
        line = Text.assemble(*map(_as_text, parts), style=style)
        self.console.print(line, soft_wrap=not self.console.is_terminal)

    def bullet(self, *parts: Cell) -> None:
        """Print an item of a list, with its further lines indented."""
        item = Text.assemble(*map(_as_text, parts))
        lines = item.wrap(self.console, self.console.width - 2) if self.console.is_terminal else [item]
        for number, line in enumerate(lines):
            self.line("  " if number else "• ", line)

    def command(self, *words: str) -> None:
        """Print a shell command without wrapping it, so that it can be copied whole."""
        self.console.print(text(f"  {shell_command(words)}", "cyan"), soft_wrap=True)

    def show(self, renderable: RenderableType) -> None:
        self.console.print(renderable)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[Cell]], right: Sequence[int] = ()) -> None:
        """Print a table. `right` lists the columns of numbers, which are aligned right and never wrapped.

        Rich's tables share a lack of room among all columns, which splits numbers and intervals.
        """
        titles = [text(name, "dim") for name in header]
        cells = [[_as_text(cell) for cell in row] for row in rows]
        widths = [max(cell.cell_len for cell in column) for column in zip(titles, *cells)]
        if self.console.is_terminal:
            widths = _fit_widths(titles, cells, right, self.console.width - 1)
        lines = self._lay_out(titles[: len(widths)], widths, right)
        if self.console.is_terminal:
            lines.append(Text(" " + "─" * min(_total(widths), self.console.width - 1), "dim"))
        for row in cells:
            lines += self._lay_out(row[: len(widths)], widths, right)
            indent = " " * (1 + min(widths[0], 2) + len(GAP))
            for cell in filter(None, row[len(widths) :]):  # the last column, if it found no room beside the others
                labelled = Text.assemble(f"{titles[-1].plain}: ", cell) if " " not in titles[-1].plain else cell
                wrapped = labelled.wrap(self.console, self.console.width - len(indent))
                lines += [Text.assemble(indent, line, style="dim") for line in wrapped]
        self.console.print(Text("\n").join(lines), soft_wrap=True)

    def _lay_out(self, row: Sequence[Text], widths: Sequence[int], right: Sequence[int]) -> list[Text]:
        """Return the lines of one row."""
        columns = [
            [cell] if cell.cell_len <= width else list(cell.wrap(self.console, width))
            for cell, width in zip(row, widths)
        ]
        lines = []
        for parts in zip_longest(*columns, fillvalue=Text()):
            padded = [part.copy() for part in parts]
            for index, (part, width) in enumerate(zip(padded, widths)):
                part.rstrip()
                part.align("right" if index in right else "left", width)
            line = Text.assemble(" ", Text(GAP).join(padded))
            line.rstrip()
            lines.append(line)
        return lines


def _total(widths: Sequence[int]) -> int:
    return sum(widths) + len(GAP) * (len(widths) - 1)


def _fit_widths(titles: list[Text], cells: list[list[Text]], right: Sequence[int], room: int) -> list[int]:
    """Return the columns' widths. The last column gets none if it has to go below its row.

    Titles are wrapped first, and then long text, always between words.
    """

    def longest_word(cell: Text) -> int:
        return max(map(cell_len, cell.plain.split()), default=0)

    natural, widths, narrowest = [], [], []
    for index, (title, *column) in enumerate(zip(titles, *cells)):
        widest = max((cell.cell_len for cell in column), default=0)
        natural.append(max(title.cell_len, widest))
        widths.append(max(longest_word(title), widest))
        can_wrap = index not in right and widest > SHORT_CELL
        narrowest.append(max(map(longest_word, (title, *column))) if can_wrap else widths[-1])
    if _total(natural) <= room:
        return natural
    if len(widths) > 1 and len(widths) - 1 not in right:
        left = room - _total([*widths[:-1], 0])
        if left >= min(widths[-1], max(NARROWEST_LAST_COLUMN, narrowest[-1])):
            return [*widths[:-1], min(left, natural[-1])]
        if widths[-1] > SHORT_CELL or _total(narrowest) > room:
            widths.pop()
    for index in range(len(widths)):
        widths[index] = max(narrowest[index], widths[index] - max(0, _total(widths) - room))
    widest_text = max((index for index in range(len(widths)) if index not in right), key=widths.__getitem__, default=0)
    if widths[widest_text] > SHORT_CELL:  # a word that is too long for the screen has to be split
        widths[widest_text] = max(SHORT_CELL, widths[widest_text] - max(0, _total(widths) - room))
    return widths
