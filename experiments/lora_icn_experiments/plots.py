"""Draws plots. A figure's last axes lie within a panel, and its other axes choose the panel."""

import io
import math
from collections.abc import Callable
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import LogLocator, NullFormatter

from .figures import BadInput, Figure
from .metrics import Estimate, metric
from .tables import Row, Table

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555", "#997700"]
MARKERS = "osD^vP<X"
DASHES = ["-", "--", "-.", ":"]
SOURCES: dict[str, dict[str, Any]] = {
    "paper": {"marker": "D", "color": "black"},
    "ideal": {"marker": "o", "color": "black", "markerfacecolor": "white"},
}
WIDTH_IN = 11
# The number of characters that fit across a plot. A legend's symbol takes the room of seven.
LEGEND_LETTERS = 170
STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "grid.color": "#e6e6e6",
    "lines.markersize": 4.5,
    "svg.fonttype": "none",
    "svg.hashsalt": "lora-icn",
    "text.parse_math": False,
}


def groups(rows: list[Row], labels: slice) -> dict[tuple[str, ...], list[Row]]:
    found: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        found.setdefault(row.case.labels[labels], []).append(row)
    return found


def caption(headings: list[str], labels: tuple[str, ...]) -> str:
    """Labels a case. A bare number gets its axis: 5 on "loss (%)" becomes "loss 5 %"."""

    def phrase(heading: str, label: str) -> str:
        name, _, unit = heading.removesuffix(")").partition(" (")
        if not label[:1].isdigit():
            return label
        if unit:
            return f"{name} {label} {unit}"
        return f"{label} {name.removesuffix('s') if label == '1' else name}"

    return ", ".join(map(phrase, headings, labels))


def line_style(table: Table, axis: int, index: int) -> str:
    """Returns the format string of an axis's level: its own, or else a default by its index."""
    given = table.figure.axis[axis].levels[index].style if len(table.headings) >= -axis else ""
    return given or f"C{index}{MARKERS[index % len(MARKERS)]}{DASHES[index % len(DASHES)]}"


def panels(canvas: Canvas, count: int, columns: int, height_in: float, **share: Any) -> list[Axes]:
    rows = math.ceil(count / columns)
    canvas.set_size_inches(WIDTH_IN, rows * height_in + 0.6)
    grid = list(canvas.subplots(rows, columns, squeeze=False, **share).flat)
    for spare in grid[count:]:
        spare.remove()
    return grid[:count]


def log_scale(axes: Axes, which: str) -> None:
    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def log_scale_from_zero(axes: Axes, which: str, linear_below: float) -> None:
    getattr(axes, f"set_{which}scale")("symlog", linthresh=linear_below, linscale=0.5)
    getattr(axes, f"{which}axis").set_major_formatter("{x:g}")
    axes.set(**{f"{which}lim": (-0.15 * linear_below, None)})


def columns_of(rows: list[Row], name: str) -> tuple[list[float], list[float]]:
    estimates = [row.ours[name] for row in rows]
    return [each.mean for each in estimates], [each.margin for each in estimates]


def mark_published(axes: Axes, rows: list[Row], name: str, places: list[float] | None) -> None:
    """Marks the published values at `places` along x, or else beside each row's bar."""
    for index, row in enumerate(rows):
        for source, span in row.published[name].items():
            ends = [span.low, span.high]
            beside = index + (0.2 if source == "ideal" else 0)
            line = ([places[index]] * 2, ends) if places else (ends, [beside] * 2)
            axes.plot(*line, **SOURCES[source], label=source, linewidth=1, zorder=5)


def lines(canvas: Canvas, table: Table) -> None:
    """Draws metrics against the last axis, with a line for each level of the axis before it."""
    figure, by_panel = table.figure, groups(table.rows, slice(-2))
    grid = iter(panels(canvas, len(by_panel) * len(figure.draw), len(figure.draw), 3.3))
    for panel, rows in by_panel.items():
        for name in figure.draw:
            axes = next(grid)
            for index, (labels, line) in enumerate(groups(rows, slice(-2, -1)).items()):
                x = [float(row.case.labels[-1]) for row in line]
                style = line_style(table, -2, index)
                label = caption(table.headings[-2:], labels) or "ours"
                axes.errorbar(x, *columns_of(line, name), fmt=style, capsize=2, label=label)
                for theory in (other for other in table.metrics if metric(other).predicts == name):
                    expected = columns_of(line, theory)[0]
                    axes.plot(x, expected, "k:", label=metric(theory).heading, zorder=4)
                mark_published(axes, line, name, x)
            axes.set(xlabel=table.headings[-1], ylabel=metric(name).heading)
            axes.set_title(caption(table.headings, panel))
            axes.grid()
            if name in figure.log and any(row.ours[name].mean == 0 for row in rows):
                log_scale_from_zero(axes, "y", 0.1)
            elif name in figure.log:
                log_scale(axes, "y")
            if table.headings[-1] in figure.log:
                log_scale(axes, "x")
            axes.set_xticks(x)


def bar_panels(canvas: Canvas, table: Table, count: int) -> list[Axes]:
    grid = panels(canvas, count, count, 0.6 + 0.27 * len(table.rows), sharey=True)
    names = [caption(table.headings, row.case.labels) for row in table.rows]
    grid[0].set_yticks(range(len(names)), names)
    grid[0].set_ylim(len(names) - 0.4, -0.6)
    for axes in grid:
        axes.grid(axis="x")
    return grid


def bars(canvas: Canvas, table: Table) -> None:
    """Draws a bar for each case, and a panel for each metric."""
    draw = table.figure.draw
    for axes, name in zip(bar_panels(canvas, table, len(draw)), draw, strict=True):
        means, margins = columns_of(table.rows, name)
        axes.barh(range(len(means)), means, 0.7, xerr=margins, color=COLOURS[5], label="ours")
        mark_published(axes, table.rows, name, None)
        axes.set_xlabel(metric(name).heading)
        if name in table.figure.log:
            log_scale_from_zero(axes, "x", 1)


def stacks(canvas: Canvas, table: Table) -> None:
    """Draws stacked bars. The first metric is the total, and the others are its parts, in pairs."""
    (axes,), (total, *parts) = bar_panels(canvas, table, 1), table.figure.draw
    places, start = range(len(table.rows)), np.zeros(len(table.rows))
    for index, name in enumerate(parts):
        means = columns_of(table.rows, name)[0]
        colour = (COLOURS[index // 2 % len(COLOURS)], 0.45 if index % 2 else 1)
        if any(means):
            axes.barh(places, means, 0.7, start, color=colour, label=metric(name).heading)
        start += means
    means, margins = columns_of(table.rows, total)
    axes.errorbar(means, places, xerr=margins, fmt="none", color="black")
    mark_published(axes, table.rows, total, None)
    axes.set_xlabel(metric(total).heading)


def curves(canvas: Canvas, table: Table) -> None:
    """Draws the share of readings delivered against time, for each level of the last axis."""
    by_panel = groups(table.rows, slice(-1))
    columns = math.ceil(len(by_panel) / 2)
    grid = panels(canvas, len(by_panel), columns, 2.4, sharex=True, sharey=True)
    times = np.concatenate([row.latency_s for row in table.rows])
    end_s = 1.1 * times[np.isfinite(times)].max(initial=1)
    is_log = "delay" in table.figure.log
    x = np.geomspace(0.1, end_s, 200) if is_log else np.linspace(0, end_s, 200)
    for axes, (panel, rows) in zip(grid, by_panel.items(), strict=True):
        for index, row in enumerate(rows):
            if not row.latency_s.size:
                continue
            y = 100 * np.searchsorted(row.latency_s, x, "right") / row.latency_s.size
            label = caption(table.headings[-1:], row.case.labels[-1:])
            (curve,) = axes.plot(x, y, line_style(table, -1, index), label=label)
            curve.set_marker("")
            if span := row.published.get("delivered_pct", {}).get("paper"):
                ends = [x[-3 - 10 * index]] * 2, [span.low, span.high]
                axes.plot(*ends, **SOURCES["paper"], mfc=curve.get_color(), clip_on=False, zorder=5)
        axes.set(title=caption(table.headings, panel), ylim=(0, 103), xlim=(x[0], end_s))
        axes.set(xlabel="time to arrival (s)", ylabel="delivered (%)")
        axes.grid()
        if is_log:
            log_scale(axes, "x")
        axes.label_outer()
    if "paper" in table.sources(table.metrics[0]):
        grid[-1].plot([], [], **SOURCES["paper"], linewidth=0, label="the paper's final value")


def maps(canvas: Canvas, table: Table) -> None:
    """Draws a percentage as a heat map over the last two axes."""
    by_panel, name = groups(table.rows, slice(-2)), table.figure.draw[0]
    down, across = ([level.label for level in axis.levels] for axis in table.figure.axis[-2:])
    grid = panels(canvas, len(by_panel), min(2, len(by_panel)), 0.9 + 0.33 * len(down))
    for axes, (panel, rows) in zip(grid, by_panel.items(), strict=True):
        values = np.reshape(columns_of(rows, name)[0], (len(down), len(across)))
        mesh = axes.pcolormesh(values, cmap="YlGnBu", vmin=0, vmax=100, edgecolors="white")
        for (y, x), value in np.ndenumerate(values):
            text = str(Estimate()) if math.isnan(value) else f"{value:.0f}"
            colour = "white" if value > 55 else "black"
            axes.text(x + 0.5, y + 0.5, text, ha="center", va="center", color=colour)
        axes.set_xticks(np.arange(len(across)) + 0.5, across)
        axes.set_yticks(np.arange(len(down)) + 0.5, down)
        axes.set(xlabel=table.headings[-1], ylabel=table.headings[-2])
        axes.set_title(caption(table.headings, panel))
    canvas.colorbar(mesh, ax=grid, label=metric(name).heading, aspect=40)


# The kinds of plot, each with the number of axes that it needs.
KINDS: dict[str, tuple[Callable[[Canvas, Table], None], int]] = {
    "lines": (lines, 1),
    "bars": (bars, 1),
    "stacks": (stacks, 1),
    "curves": (curves, 1),
    "maps": (maps, 2),
}


def check(figure: Figure) -> None:
    """Refuses what cannot be drawn, before any time goes into running it."""
    if figure.plot not in KINDS:
        raise BadInput(f"{figure.name}: no plot is called {figure.plot!r}; use {', '.join(KINDS)}")
    if len(figure.axis) < (least := KINDS[figure.plot][1]) or not figure.draw:
        raise BadInput(f"{figure.name}: give at least {least} [[axis]], and a metric to `draw`")
    labels = [level.label for level in figure.axis[-1].levels]
    if figure.plot == "lines" and not all(label.replace(".", "", 1).isdigit() for label in labels):
        remedy = 'give numbers and a `unit`, or use plot = "bars"'
        raise BadInput(f"{figure.name}: lines need numbers on the last axis; {remedy}")


def draw(table: Table) -> bytes:
    """Returns the figure's plot as SVG."""
    with matplotlib.rc_context(STYLE):
        canvas = Canvas(layout="constrained")
        KINDS[table.figure.plot][0](canvas, table)
        keys = {
            label: handle
            for axes in canvas.axes
            for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
        }
        if keys:
            columns = max(1, LEGEND_LETTERS // (max(map(len, keys)) + 7))
            canvas.legend(
                keys.values(), keys, loc="outside upper center", ncols=columns, frameon=False
            )
        image = io.BytesIO()
        canvas.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return image.getvalue()
