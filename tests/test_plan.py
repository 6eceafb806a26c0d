"""`lora-icn plan`: its two forms, its refusals, and a gateway that it configures."""

import json
import os
import select
from contextlib import closing

import pytest
from shells import Shell, new_key
from support import ROOT

DEMO = ROOT / "examples/demo.toml"


class Gateway(Shell):
    """A gateway's shell alone. `typed` has the lines that it was sent."""

    def __init__(self, port):
        self.typed = []
        super().__init__(port, new_key())
        self.stored |= {"sf": "7", "schedule": "3 5 5"}

    def answer(self, line):
        self.typed.append(line.strip())
        match line.split(maxsplit=2):
            case ["set", "schedule", value] if self.refuses != "schedule":
                self.stored["schedule"] = value.strip()
                return "saved; `reboot` applies it\n> "
        return super().answer(line)

    def _run(self):
        while not self._closed:
            if select.select([self._line], [], [], 0.02)[0]:
                self._unread += os.read(self._line, 4096)
                *frames, self._unread = self._unread.split(b"\x7e")
                for frame in frames:
                    if frame.startswith(self.HELLO):
                        self.write(self.framed(self.ADDRESS, self.HELLO_REPLY))
                    elif frame.startswith(self.TEXT):
                        self.write(self.framed(self.answer(frame[2:].decode()).encode(), self.TEXT))


@pytest.fixture
def gateway(tmp_path):
    with closing(Gateway(tmp_path / "gateway")) as board:
        yield board


def test_json_adds_up_and_has_the_schedule_of_a_run(lora_icn):
    plan = json.loads(lora_icn("plan", DEMO, "--json").stdout)
    run = json.loads(lora_icn("sim", DEMO, "--set", "duration=1m", "--json").stdout)
    assert plan["version"] == 1 and plan["schedule"] == run["schedule"]
    push, pull = plan["groups"]
    assert [(it["count"], it["mode"]) for it in (push, pull)] == [(10, "push"), (4, "pull")]
    mean = plan["node_power_mw"]["mean"]
    assert mean == pytest.approx(
        (10 * push["power_mw"]["mean"] + 4 * pull["power_mw"]["mean"]) / 14
    )
    assert sum(pull["power_by_cause_mw"].values()) == pytest.approx(pull["power_mw"]["mean"])
    assert plan["battery_days"] == pytest.approx(2800 * 3.3 / mean / 24)
    assert plan["worst_delay_s"] == max(push["worst_delay_s"], pull["worst_delay_s"])


def test_text_names_the_limit_that_binds_and_says_that_energy_is_modelled(lora_icn):
    text = lora_icn("plan", DEMO, "--set", "nodes.0.count=150").stdout
    assert "150 push every" in text and "on a battery (modelled)" in text
    assert "of the slots of this schedule, which binds first" in text


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("nodes.0.count=1000", "of the 1004 nodes get slots"),
        ("nodes.1.max_delay=100ms", "give a longer max_delay"),
        ("radio.sf=13", "radio.sf"),
    ],
)
def test_what_does_not_fit_is_refused_with_the_reason(lora_icn, setting, reason):
    ended = lora_icn("plan", DEMO, "--set", setting)
    assert (ended.returncode, ended.stdout) == (2, "") and reason in ended.stderr, ended.stderr


def test_a_gateway_restarts_with_the_planned_schedule(lora_icn, gateway):
    sets = ["--set=radio.sf=8", "--set=schedule.cap_reduction=true"]
    ended = lora_icn("plan", DEMO, *sets, "--json", "--configure", gateway.port)
    assert ended.returncode == 0, ended.stderr
    schedule = "{so} {mo} {bo} cap-reduction".format(**json.loads(ended.stdout)["schedule"])
    assert (gateway.running["sf"], gateway.running["schedule"]) == ("8", schedule)


def test_a_gateway_that_refuses_a_setting_is_not_restarted(lora_icn, gateway):
    gateway.refuses = "sf"
    ended = lora_icn("plan", DEMO, "--configure", gateway.port)
    assert ended.returncode == 1 and "refused `set sf 7`" in ended.stderr
    assert "reboot" not in gateway.typed


def test_a_schedule_that_no_board_can_have_is_not_typed(lora_icn, gateway):
    ended = lora_icn("plan", DEMO, "--set=schedule.symbol=1024us", "--configure", gateway.port)
    assert ended.returncode == 2 and "schedule.symbol" in ended.stderr
    assert not gateway.typed
