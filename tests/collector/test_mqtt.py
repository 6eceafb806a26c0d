"""MQTT output, against mosquitto."""

import contextlib
import getpass
import json
import os
import shutil
import signal
import subprocess

import pytest
from collector.gateway import Gateway, reading
from support import wait_until

CURSOR = "SELECT cursor FROM outputs"
STATE = "SELECT state, error FROM outputs"


class Broker:
    """A mosquitto on loopback that wants a password, with a subscriber that misses nothing."""

    def __init__(self, spawn, port, folder):
        self._spawn = spawn
        self._login = ["-h", "127.0.0.1", "-p", port, "-u", "farm", "-P", "secret"]
        self.url = f"mqtt://farm@127.0.0.1:{port}/sensors"
        passwords, self._config = folder / "passwords", folder / "mosquitto.conf"
        subprocess.run(["mosquitto_passwd", "-c", "-b", passwords, "farm", "secret"], check=True)
        subprocess.run(["mosquitto_passwd", "-b", passwords, "a@b", "p@/%41"], check=True)
        self._access = folder / "access"
        self._access.write_text(self._rules("#"))
        self._config.write_text(
            f"listener {port} 127.0.0.1\nuser {getpass.getuser()}\npassword_file {passwords}\n"
            f"acl_file {self._access}\n"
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

    def _rules(self, writable):
        return f"user a@b\ntopic #\nuser farm\ntopic read #\ntopic write {writable}\n"

    def allow(self, writable):
        """Let the collector publish only to these topics."""
        reloads = self.process.output.count("Reloading config")
        self._access.write_text(self._rules(writable))
        self.process.popen.send_signal(signal.SIGHUP)
        self.process.wait_for("Reloading config", count=reloads + 1)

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
    def start(*args, password="secret"):
        environment = {**os.environ, "LORA_ICN_MQTT_PASSWORD": password}
        return collect("--mqtt", broker.url, *args, env=environment)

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
    wait_until(lambda: sql(CURSOR) == [(50,)], "the cursor")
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
    wait_until(lambda: sql(CURSOR) == [(1,)], "the cursor")
    broker.process.popen.send_signal(signal.SIGSTOP)
    gateway.push(*temperatures(range(1, 2000)))
    collector.wait_for("cannot publish .* no answer")
    assert sql(CURSOR) == [(1,)]

    broker.process.popen.send_signal(signal.SIGCONT)
    messages = broker.messages(2000)
    assert {row["name"]: row for _, row in messages} == {row["name"]: row for row in exported()}
    # No more than one batch was ever in memory, or on its way.
    assert len(messages) <= 2000 + 20


def test_a_refused_login_is_recorded_before_there_is_anything_to_publish(publish, collect, sql):
    collector = publish(password="wrong")
    collector.wait_for("refused the login")
    [(state, error)] = sql(STATE)
    assert state == "failing" and "refused the login" in error
    collector.stop()
    collect().wait_for("registered")
    assert sql(STATE) == [("off", None)]


def test_a_message_that_the_access_list_denies_waits_and_is_sent_later(
    publish, broker, gateway, sql
):
    broker.allow("sensors/lora/n1/#")
    collector = publish()
    gateway.push(*temperatures(range(3)))
    gateway.push(reading("/lora/n2/temp/0", 5))
    gateway.push(*temperatures(range(3, 6)))
    collector.wait_for("access list")
    wait_until(lambda: sql(CURSOR) == [(3,)] and sql(STATE)[0][0] == "failing", "the refusal")
    broker.allow("#")
    messages = broker.messages(7)
    assert [row["node"] for _, row in messages].count("n2") == 1
    wait_until(lambda: sql(STATE) == [("well", None)], "the output to be well")


def test_the_first_run_starts_at_the_present_and_history_comes_on_request(
    collect, publish, broker, gateway
):
    earlier = collect()
    gateway.push(*temperatures(range(3)))
    earlier.stop()
    first = publish()
    gateway.push(*temperatures([3]))
    assert [row["number"] for _, row in broker.messages(1)] == [3]
    first.stop()
    publish("--mqtt-from", "all")
    assert {row["number"] for _, row in broker.messages(4)} == {0, 1, 2, 3}


def test_escaped_user_password_and_topic_reach_the_broker_decoded(collect, broker, gateway):
    collect("--mqtt", broker.url.replace("farm", "a%40b:p%40%2F%2541") + "/K%C3%BChe")
    gateway.push(*temperatures([0]))
    assert broker.messages(1)[0][0] == "sensors/Kühe/lora/n1/temp"


def test_a_collector_and_its_restored_copy_share_a_broker(
    publish, start, broker, gateway, sql, tmp_path
):
    original = publish()
    gateway.push(*temperatures([0]))
    wait_until(lambda: sql(CURSOR) == [(1,)], "the cursor")
    sql(f"VACUUM INTO '{tmp_path}/copy.db'")
    with contextlib.closing(Gateway()) as other:
        url = broker.url.replace("farm", "farm:secret")
        copy = start("collect", "--via", other.uri, "--db", tmp_path / "copy.db", "--mqtt", url)
        for number in range(1, 5):
            (gateway, other)[number % 2].push(*temperatures([number]))
            broker.messages(number + 1)
    assert "cannot publish" not in original.stderr + copy.stderr
