"""Line charts in the terminal, drawn in braille dots."""

import math
from collections.abc import Callable, Mapping, Sequence

from rich.text import Text

from regcli.escaping import printable

STYLES = ("cyan", "magenta", "yellow")
DOTS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))  # [column][row] of a 2x4 cell
GUTTER = 9


def chart(
    series: Mapping[str, Sequence[float]],
    ticks: Mapping[int, str],
    label: Callable[[float], str],
    width: int,
    height: int = 10,
    marked: tuple[str, int] | None = None,
) -> Text:
    """Return a chart of series whose points are evenly spaced up to the last of the `ticks`.

    `label` formats a value on the vertical axis. `marked` is the name and index of the point that gets a star.
    """
    values = [value for points in series.values() for value in points if math.isfinite(value)]
    if not values:
        return Text()
    low, high = min(values), max(values)
    columns, span = max(10, width - GUTTER - 2), max(max(ticks), 1)

    def to_dot(index: float, value: float) -> tuple[float, float]:
        return index / span * (2 * columns - 1), (high - value) / ((high - low) or 1) * (4 * height - 1)

    cells: dict[tuple[int, int], tuple[int, str]] = {}
    for points, style in zip(series.values(), STYLES):
        stride = max(1, len(points) // (4 * columns))
        dots = [to_dot(index, points[index]) for index in range(0, len(points), stride) if math.isfinite(points[index])]
        for (x0, y0), (x1, y1) in zip(dots, dots[1:] + dots[-1:]):
            steps = int(max(abs(x1 - x0), abs(y1 - y0))) + 1
            for x, y in ((round(x0 + (x1 - x0) * n / steps), round(y0 + (y1 - y0) * n / steps)) for n in range(steps)):
                cells[y // 4, x // 2] = (cells.get((y // 4, x // 2), (0, ""))[0] | DOTS[x % 2][y % 4], style)
    star = None
    if marked and math.isfinite(series[marked[0]][marked[1]]):
        across, down = to_dot(marked[1], series[marked[0]][marked[1]])
        star = (round(down) // 4, round(across) // 2)

    drawn = Text(no_wrap=True, overflow="crop")
    for row in range(height):
        drawn.append({0: label(high), height - 1: label(low)}.get(row, "").rjust(GUTTER) + " │", "dim")
        for column in range(columns):
            bits, style = cells.get((row, column), (0, ""))
            if (row, column) == star:
                drawn.append("★", "bold green")
            else:
                drawn.append(chr(0x2800 + bits) if bits else " ", style)
        drawn.append("\n")
    axis = ""
    for index, name in sorted(ticks.items()):
        start = min(max(round(index / span * columns) - len(name) // 2, 0), columns - len(name))
        if not axis or start > len(axis):  # A label that would touch the one before it is left out.
            axis = axis.ljust(start) + printable(name)
    drawn.append(f"{' ' * GUTTER} └{'─' * columns}\n{' ' * (GUTTER + 2)}{axis}\n{' ' * (GUTTER + 2)}", "dim")
    for name, style in zip(series, STYLES):
        drawn.append(f"── {name}   ", style)
    return drawn.append("★ best" if star else "", "green")
