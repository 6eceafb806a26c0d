"""Writes the HTML page, which embeds its plots and CSV files, and the same files beside it."""

import base64
from dataclasses import dataclass
from pathlib import Path

import jinja2

from . import plots
from .figures import EXPERIMENTS, Difference, Figure
from .metrics import metric
from .runs import Result, Run
from .tables import Table, tabulate


@dataclass(frozen=True)
class Section:
    table: Table
    differences: list[tuple[Difference, Table]]
    plot: bytes
    # CSV files by name.
    files: dict[str, bytes]
    # The text of each scenario file.
    scenarios: dict[str, str]


def section(figure: Figure, results: dict[Run, Result | None]) -> Section:
    headings = [axis.name for axis in figure.axis]
    table = tabulate(figure, headings, figure.cases(), figure.metrics, results)
    files = {f"{figure.name}.csv": table.csv()}
    if figure.plot == "curves":
        files[f"{figure.name}-curves.csv"] = table.curves_csv()
    differences = []
    for number, entry in enumerate(figure.difference, 1):
        cases = [figure.case(check) for check in entry.checks]
        checks = tabulate(figure, ["check"], cases, entry.show or figure.draw, results)
        differences.append((entry, checks))
        if cases:
            files[f"{figure.name}-check-{number}.csv"] = checks.csv()
    names = dict.fromkeys(case.scenario for case in figure.cases() + figure.checks())
    return Section(
        table,
        differences,
        plots.draw(table),
        {name: text.encode() for name, text in files.items()},
        {name: (EXPERIMENTS / name).read_text("utf-8-sig", "replace") for name in names},
    )


def write(sections: list[Section], folder: Path, is_quick: bool) -> Path:
    for each in sections:
        for name, content in (each.files | {f"{each.table.figure.name}.svg": each.plot}).items():
            (folder / name).write_bytes(content)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    template = environment.get_template("page.html")
    page = folder / "index.html"
    page.write_text(template.render(sections=sections, metric=metric, is_quick=is_quick), "utf-8")
    return page
