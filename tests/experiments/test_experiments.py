"""`make experiments`, in its quick form."""

import base64
import csv
import json
import math
import os
import re
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from lora_icn_experiments.figures import EXPERIMENTS, catalogue, read_figure, references
from lora_icn_experiments.metrics import Estimate
from support import LORA_ICN, ROOT

FIGURES = [read_figure(path) for path in catalogue().values()]

OWN_FIGURE = """
title = "Loss <on> the air"
scenario = "lorawan/site.toml"
set = ["duration=20m", "network=lorawan"]
draw = ["delivered_pct", "air.frames"]
seeds = 2

[[axis]]
name = "radio loss (%)"
key = "radio.loss"
unit = "%"
values = [0, 50]
"""


def experiments(out, *args):
    argv = [sys.executable, "-m", "lora_icn_experiments", "--lora-icn", LORA_ICN, "--out", out]
    env = os.environ | {"PYTHONPATH": str(EXPERIMENTS)}
    return subprocess.run([*argv, *args], env=env, capture_output=True, text=True, timeout=900)


def own_figure(folder, text):
    (folder / "own.toml").write_text(text)
    return experiments(folder, folder / "own.toml")


def rows(folder, figure):
    with (folder / f"{figure}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experiments")
    ended = experiments(folder, "--quick")
    assert ended.returncode == 0, ended.stderr
    return folder


def test_success_in_chapter_6_is_within_3_points(quick):
    cells = rows(quick, "figure-6.6")
    assert len(cells) == 16
    for cell in cells:
        expected = float(cell["delivered_pct_ideal"] or cell["delivered_pct_paper"])
        assert float(cell["delivered_pct"]) == pytest.approx(expected, abs=3), cell
        assert float(cell["readings"]) >= 1000


def test_packets_in_chapter_6_are_within_a_tenth_and_add_up_over_hosts(quick):
    cells = [
        cell for cell in rows(quick, "figure-6.7") if cell["packets_ideal"] or cell["packets_paper"]
    ]
    assert len(cells) == 9
    for cell in cells:
        expected = float(cell["packets_ideal"] or cell["packets_paper"])
        assert float(cell["packets"]) == pytest.approx(expected, rel=0.1), cell
        parts = [float(cell[key]) for key in cell if key.endswith(("_interests", "_data"))]
        assert sum(parts) == pytest.approx(float(cell["packets"]), abs=0.001)


def test_the_wait_for_a_slot_and_aloha_follow_their_theories(quick):
    queue = rows(quick, "section-5.3.1")[1]
    assert float(queue["mean_s"]) == pytest.approx(float(queue["queue_wait_s"]), rel=0.08)
    for row in rows(quick, "lorawan-aloha"):
        assert float(row["delivered_pct"]) == pytest.approx(float(row["aloha_pct"]), abs=2)


def test_every_scenario_file_has_run(quick):
    commands = [row["command"] for figure in FIGURES for row in rows(quick, figure.name)]
    ran = {ROOT / shlex.split(command)[2] for command in commands}
    others = {*catalogue().values(), *EXPERIMENTS.glob("benchmarks/*.toml")}
    assert ran == set(EXPERIMENTS.rglob("*.toml")) - others


def test_the_simulator_accepts_the_levels_that_a_quick_run_leaves_out(lora_icn):
    brief = ["duration=2m", "warm_up=0s", "drain=0s"]
    cases = {
        case
        for figure in FIGURES
        for case in figure.checks()
        + [figure.case(level) for axis in figure.axis for level in axis.levels]
        if case.scenario
    }
    for case in cases:
        words = [word for setting in [*case.settings, *brief] for word in ("--set", setting)]
        ended = lora_icn("sim", EXPERIMENTS / case.scenario, *words)
        assert ended.returncode == 0 or "impossible schedule" in ended.stderr, ended.stderr


def test_every_published_value_belongs_to_a_cell():
    cells = {
        (figure.name, case.name, metric)
        for figure in FIGURES
        for case in figure.cases()
        for metric in figure.metrics
    }
    assert not set(references()) - cells


def test_the_page_holds_its_plots_and_csv_files(quick):
    page = (quick / "index.html").read_text()
    assert all(link.startswith(("data:", "#")) for link in re.findall('(?:src|href)="(.*?)"', page))
    plots = re.findall('src="data:image/svg.xml;base64,(.*?)"', page)
    assert len(plots) == len(FIGURES)
    assert all(ElementTree.fromstring(base64.b64decode(plot)).tag.endswith("svg") for plot in plots)
    held = re.findall('download="(.*?)" href="data:text/csv;base64,(.*?)"', page)
    assert {name: base64.b64decode(content) for name, content in held} == {
        path.name: path.read_bytes() for path in quick.glob("*.csv")
    }


def test_a_rows_command_repeats_it(quick, lora_icn):
    row = rows(quick, "table-6.2")[0]
    ended = lora_icn(*shlex.split(row["command"])[1:], "--seed", 1, "--json", cwd=ROOT)
    power_mw = json.loads(ended.stdout)["node_power_mw"]["mean"]
    assert power_mw == pytest.approx(float(row["power_mw"]), 1e-5)


def test_a_figure_of_ones_own_is_made_alone(tmp_path):
    assert own_figure(tmp_path, OWN_FIGURE).returncode == 0
    clear, lossy = rows(tmp_path, "own")
    assert float(clear["delivered_pct"]) > 95 and 35 < float(lossy["delivered_pct"]) < 65
    assert float(lossy["delivered_pct_ci95"]) > 0
    page = (tmp_path / "index.html").read_text()
    assert page.count("<section") == 1 and "Loss &lt;on&gt; the air" in page


def test_a_cell_out_of_tolerance_fails(tmp_path):
    figure = tmp_path / "figure-6.6.toml"
    figure.write_text(
        'set = ["radio.loss=0.2", "duration=1h"]\n' + catalogue()[figure.stem].read_text()
    )
    ended = experiments(tmp_path, "--quick", figure)
    assert ended.returncode == 1
    assert "out of tolerance: figure-6.6, reflexive-push; 0: delivered_pct" in ended.stderr


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("seeds", "sedes", "sedes"),
        ("site.toml", "sight.toml", "cannot read lorawan/sight.toml"),
        ("radio.loss", "radio.lose", "radio.lose"),
        ("air.frames", "air.farms", "'air.farms' is not a number of summary.json"),
        ("seeds = 2", 'plot = "pie"', "no plot is called 'pie'"),
        ("[0, 50]", "[]", "needs `values` or `levels`"),
    ],
)
def test_a_mistake_in_a_figure_is_named(tmp_path, right, wrong, message):
    ended = own_figure(tmp_path, OWN_FIGURE.replace(right, wrong))
    assert ended.returncode == 2 and message in ended.stderr, ended.stderr


def test_the_interval_is_students():
    estimate = Estimate.of([1, 2, 3, 4, 5, math.nan])
    assert (estimate.mean, estimate.margin) == pytest.approx((3, 1.963), abs=0.001)
    assert str(Estimate.of([99.5])) == "99.5"
