"""A figure's results: a row for each case, beside the published values."""

import csv
import io
import math
from dataclasses import dataclass

import numpy as np

from .figures import Case, Figure, Span, references
from .metrics import Estimate, Sample, metric
from .runs import Floats, Result, Run

ABSENCES = ["unjoined", "skipped"]


@dataclass(frozen=True)
class Row:
    case: Case
    # The estimate of each metric. It is empty, like `latency_s`, if no schedule fits.
    command: str
    # The latencies of all seeds together, sorted.
    latency_s: Floats
    ours: dict[str, Estimate]
    # The published values, by metric and then by source.
    published: dict[str, dict[str, Span]]


@dataclass(frozen=True)
class Table:
    figure: Figure
    headings: list[str]
    metrics: list[str]
    rows: list[Row]

    def sources(self, name: str) -> list[str]:
        """Returns the sources that have a published value of this metric."""
        return list(dict.fromkeys(source for row in self.rows for source in row.published[name]))

    def verdict(self, row: Row, name: str) -> bool | None:
        """Whether our value is within the tolerance of a published one, if there are both."""
        tolerance, spans = self.figure.tolerance.get(name), row.published[name].values()
        if not tolerance or not spans:
            return None
        points, share = tolerance.get("points", 0), tolerance.get("percent", 0) / 100
        return any(
            span.low * (1 - share) - points
            <= row.ours[name].mean
            <= span.high * (1 + share) + points
            for span in spans
        )

    def misses(self) -> list[str]:
        return [
            f"{self.figure.name}, {row.case.name}: {name} is {row.ours[name]}, not "
            + " or ".join(f"{span} ({source})" for source, span in row.published[name].items())
            for row in self.rows
            for name in self.metrics
            if self.verdict(row, name) is False
        ]

    def csv(self) -> str:
        records = []
        for row in self.rows:
            record: dict[str, object] = dict(zip(self.headings, row.case.labels, strict=True))
            for name in self.metrics:
                record[name] = number(row.ours[name].mean)
                record[f"{name}_ci95"] = number(row.ours[name].margin)
                for source in self.sources(name):
                    record[f"{name}_{source}"] = row.published[name].get(source)
            records.append(record | {"seeds": f"1..{self.figure.seeds}", "command": row.command})
        return as_csv(records)

    def curves_csv(self) -> str:
        """The distributions of delay, at each percent of the readings."""
        return as_csv(
            [
                dict(zip(self.headings, row.case.labels, strict=True))
                | {"delivered_pct": percent, "within_s": number(delay_s)}
                for row in self.rows
                if row.latency_s.size
                for percent, delay_s in enumerate(percentiles(row.latency_s), 1)
                if math.isfinite(delay_s)
            ]
        )


def percentiles(latency_s: Floats) -> Floats:
    return np.percentile(latency_s, np.arange(1, 101), method="inverted_cdf")


def number(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.6g}"


def as_csv(records: list[dict[str, object]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]) if records else [])
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


def tabulate(
    figure: Figure,
    headings: list[str],
    cases: list[Case],
    metrics: list[str],
    results: dict[Run, Result | None],
) -> Table:
    published = references()
    if {"delivered_pct", "loss_pct"} & set(metrics):
        # A share of the readings says nothing of those that were never made, so show them too.
        runs = [results[run] for case in cases for run in Run.of(figure, case)]
        absences = [name for name in ABSENCES if any(run and run.summary[name] for run in runs)]
        metrics = list(dict.fromkeys(metrics + absences))

    def sample(case: Case, result: Result) -> Sample:
        end_s = result.summary["duration_s"] - figure.skip_last_s
        counts = (figure.skip_first_s <= result.produced_s) & (result.produced_s <= end_s)
        labels = dict(zip(headings, case.labels, strict=True))
        return Sample(result.summary, result.latency_s[counts], labels)

    def row(case: Case) -> Row:
        found = [result for run in Run.of(figure, case) if (result := results[run])]
        samples = [sample(case, result) for result in found]
        return Row(
            case,
            found[0].command if found else "",
            np.sort(np.concatenate([np.empty(0), *(each.latency_s for each in samples)])),
            {name: Estimate.of([metric(name).of(each) for each in samples]) for name in metrics},
            {name: published.get((figure.name, case.name, name), {}) for name in metrics},
        )

    return Table(figure, headings, metrics, [row(case) for case in cases])
