"""MQTT output, against mosquitto."""

import getpass
import json
import os
import shutil
import signal
import subprocess

import pytest
from collector.gateway import reading
from support import wait_until


class Broker:
    """A mosquitto on loopback that wants a password, with a subscriber that misses nothing."""

    def __init__(self, spawn, port, folder):
        self._spawn = spawn
        self._login = ["-h", "127.0.0.1", "-p", port, "-u", "farm", "-P", "secret"]
        self.url = f"mqtt://farm@127.0.0.1:{port}/sensors"
        passwords, self._config = folder / "passwords", folder / "mosquitto.conf"
        subprocess.run(["mosquitto_passwd", "-c", "-b", passwords, "farm", "secret"], check=True)
        self._config.write_text(
            f"listener {port} 127.0.0.1\nuser {getpass.getuser()}\npassword_file {passwords}\n"
            "log_type all\nmax_queued_messages 0\nset_tcp_nodelay true\n"
            f"persistence true\npersistence_location {folder}/\n"
        )
        self.start()
        subscribe = ["-t", "sensors/#", "-q", "1", "-c", "-i", "subscriber", "-v"]
        self.subscriber = spawn(["mosquitto_sub", *self._login, *subscribe])
        self.process.wait_for("Sending SUBACK")

    def start(self):
        program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        self.process = self._spawn([program, "-c", self._config])
        self.process.wait_for("mosquitto version .* running")

    def messages(self, distinct):
        """Topics and objects so far, once that many different ones have come."""
        wait_until(lambda: len(set(self.subscriber.stdout.splitlines())) >= distinct, "messages")
        lines = [line.split(" ", 1) for line in self.subscriber.stdout.splitlines()]
        return [(topic, json.loads(payload)) for topic, payload in lines]


@pytest.fixture
def broker(spawn, free_port, tmp_path):
    return Broker(spawn, free_port(), tmp_path)


@pytest.fixture
def publish(collect, broker):
    def start(password="secret"):
        return collect("--mqtt", broker.url, env={**os.environ, "LORA_ICN_MQTT_PASSWORD": password})

    return start


def temperatures(numbers):
    return [reading(f"/lora/n1/temp/{n}", n, 1_750_000_000_000 + 1000 * n) for n in numbers]


def test_publishing_resumes_after_outages_of_broker_and_collector(
    publish, broker, gateway, exported, sql
):
    collector = publish(password="wrong")
    gateway.push(*temperatures(range(50)))
    collector.wait_for("cannot publish .*NotAuthorized")
    collector.stop()

    collector = publish()
    wait_until(lambda: sql("SELECT mqtt_cursor FROM collector") == [(50,)], "the cursor")
    broker.messages(50)
    broker.process.stop()
    gateway.push(*temperatures(range(50, 100)))
    collector.wait_for("cannot publish")
    collector.kill()

    collector = publish()
    collector.wait_for("cannot publish")
    broker.start()
    messages = broker.messages(100)
    assert {topic for topic, _ in messages} == {"sensors/lora/n1/temp"}
    assert {row["name"]: row for _, row in messages} == {row["name"]: row for row in exported()}
    assert [row["number"] for _, row in messages].count(0) == 1, "it began again from the start"


def test_a_broker_that_stops_reading_holds_up_nothing_and_misses_nothing(
    publish, broker, gateway, exported, sql
):
    collector = publish()
    gateway.push(*temperatures([0]))
    wait_until(lambda: sql("SELECT mqtt_cursor FROM collector") == [(1,)], "the cursor")
    broker.process.popen.send_signal(signal.SIGSTOP)
    gateway.push(*temperatures(range(1, 2000)))
    collector.wait_for("cannot publish .* no answer")
    assert sql("SELECT mqtt_cursor FROM collector") == [(1,)]

    broker.process.popen.send_signal(signal.SIGCONT)
    messages = broker.messages(2000)
    assert {row["name"]: row for _, row in messages} == {row["name"]: row for row in exported()}
    # No more than one batch was ever in memory, or on its way.
    assert len(messages) <= 2000 + 20
