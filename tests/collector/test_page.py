"""The page, in Chromium, and the metrics, by Prometheus's own parser."""

import socket
import urllib.error
import urllib.request
from urllib.parse import urlparse

import pytest
from collector.browser import chromium, texts
from collector.gateway import gateway_health, node_health, now_ms, reading
from prometheus_client.parser import text_string_to_metric_families
from support import wait_until

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def collector(collect):
    return collect("--http", 0)


@pytest.fixture
def url(collector):
    return collector.listening("http")


def fill(gateway):
    """n1 has 30 readings and has lost 10, n2 has a low battery, and n10 sends markup."""
    start = now_ms() - 40 * 60_000
    numbers = [*range(10), *range(20, 40)]
    gateway.push(
        *(reading(f"/lora/n1/temp/{n}", 2000 + 10 * n, start + 60_000 * n) for n in numbers),
        node_health("/lora/n1/health/0", temp=(20, 40), up=0, down=27),
        reading("/lora/n2/temp/0", -350),
        node_health("/lora/n2/health/0", temp=(0, 1), supply_mv=2100, up=8, down=27),
        reading("/lora/n10/note/0", MARKUP, unit="<b>x</b>"),
        gateway_health("/lora/gw", nodes=3, airtime_s=90),
    )


def test_the_page_shows_nodes_plots_schedule_and_duty(browser, collector, url, gateway):
    def shows(selector, expected):
        wait_until(lambda: texts(browser, selector) == expected, f"{expected} in {selector}")

    def click(selector):
        browser.execute_script("document.querySelector(arguments[0]).click()", selector)

    browser.get(url)
    wait_until(lambda: "Nothing has arrived" in texts(browser, "#empty")[0], "the empty page")
    fill(gateway)
    shows("#totals dd", ["1 of 3", "1 of 1", "32", "0", "10"])
    assert texts(browser, "tbody td:nth-child(-n+3)") == [
        *("n1", "warning", "23.9 °C"),
        *("n2", "warning", "-3.5 °C"),
        *("n10", "well", f"{MARKUP} <b>x</b>"),
    ]
    assert texts(browser, "#alerts p") == []
    assert texts(browser, "main img, main b") == []

    click("tbody a[href='#lora/n1']")
    wait_until(lambda: texts(browser, "#spans button"), "the time spans")
    click("#spans [value='3600']")
    shows("figure:first-child figcaption > span", ["30 readings, 20 to 23.9 °C"])
    lines = browser.find_elements("css selector", "figure:first-child polyline")
    assert len(lines) == 2, "the line must break where readings are lost"
    assert "numbers 10–19" in texts(browser, "figure:first-child p")[0]

    # The paper's schedule has seven guaranteed slots in each of four superframes.
    slots = [""] * 28
    slots[0], slots[8], slots[27] = "n1", "n2", "×2"
    assert texts(browser, ".schedule :is(.free, .up, .down)") == slots
    assert texts(browser, ".band .quiet") == ["90.0 of 360 s", "4.0 of 36 s"]

    click("tbody tr:nth-child(2) td:last-child")
    shows("#findings p", ["its supply is down to 2.10 V; change the battery"])
    browser.find_element("id", "filter").send_keys("N1")
    shows("tbody a", ["n1", "n10"])

    loaded = browser.execute_script("return performance.getEntriesByType('resource')")
    assert {urlparse(resource["name"]).netloc for resource in loaded} == {urlparse(url).netloc}
    assert browser.get_log("browser") == []

    collector.stop()
    wait_until(lambda: "does not answer" in texts(browser, "#alerts")[0], "the alert")


def test_metrics_are_in_the_format_of_prometheus(url, gateway):
    fill(gateway)
    with urllib.request.urlopen(f"{url}/metrics") as response:
        families = list(text_string_to_metric_families(response.read().decode()))
    assert {family.type for family in families} == {"counter", "gauge"}
    samples = [sample for family in families for sample in family.samples]
    found = {(it.name.removeprefix("lora_icn_"), *it.labels.values()): it.value for it in samples}
    assert len(found) == len(samples)
    assert {
        ("readings_stored_total", "lora", "n1", "temp"): 30,
        ("readings_lost", "lora", "n1", "temp"): 10,
        ("reading_value", "lora", "n2", "temp"): -3.5,
        ("node_supply_volts", "lora", "n2"): 2.1,
        ("node_warning", "lora", "n2"): 1,
        ("node_silent", "lora", "n2"): 0,
        ("node_rssi_dbm", "lora", "n10"): -87,
        ("gateway_hourly_airtime_seconds", "lora", "gw"): 90,
        ("store_failing",): 0,
    }.items() <= found.items()


def test_bad_requests_and_idle_clients_harm_nobody_else(url):
    def answer(path, **options):
        try:
            return urllib.request.urlopen(urllib.request.Request(url + path, **options)).status
        except urllib.error.HTTPError as error:
            return error.code

    assert urlparse(url).hostname == "127.0.0.1"
    with socket.create_connection(("127.0.0.1", urlparse(url).port)) as idle:
        idle.sendall(b"GET / HT")
        assert answer("/../readings.db") == answer("/api/series/x/1") == 404
        assert answer("/", method="DELETE") == 405
        assert answer("/api/series/99/0") == answer("/api/series/1/4294967295") == 200
