"""The page, in Chromium, and the metrics, by Prometheus's own parser."""

import re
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


@pytest.fixture
def shows(browser):
    """shows(selector, texts) waits until the page has them. Ages in seconds all read as N s."""

    def found(selector):
        return [re.sub(r"\d+ s ago", "N s ago", text) for text in texts(browser, selector)]

    return lambda selector, expected: wait_until(
        lambda: found(selector) == expected, f"{expected} in {selector}"
    )


def test_the_page_shows_nodes_plots_schedule_and_duty(browser, shows, url, gateway):
    def click(selector):
        browser.execute_script("document.querySelector(arguments[0]).click()", selector)

    browser.get(url)
    wait_until(lambda: "Nothing has arrived" in texts(browser, "#empty")[0], "the empty page")
    fill(gateway)
    shows("#totals dd", ["1 of 3", "1 of 1", "32", "0", "10"])
    shows("tbody td:nth-child(-n+2)", ["n1", "warning", "n2", "warning", "n10", "well"])
    latest = [text.rsplit(" ", 3)[0] for text in texts(browser, "tbody td:nth-child(3)")]
    assert latest == ["23.9 °C", "-3.5 °C", f"{MARKUP} <b>x</b>"]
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
    assert texts(browser, ".band span.quiet") == ["90.0 of 360 s", "4.0 of 36 s"]

    click("tbody tr:nth-child(2) td:last-child")
    shows("#findings p", ["its supply is down to 2.10 V; change the battery"])
    browser.find_element("id", "filter").send_keys("N1")
    shows("tbody a", ["n1", "n10"])

    loaded = browser.execute_script("return performance.getEntriesByType('resource')")
    assert {urlparse(resource["name"]).netloc for resource in loaded} == {urlparse(url).netloc}
    assert browser.get_log("browser") == []


def test_each_value_shows_its_own_age_and_a_link_only_its_own_node(browser, shows, url, gateway):
    three_days_ago = now_ms() - 73 * 3_600_000
    gateway.push(reading("/lora/n1/temp/0", 2100, three_days_ago), node_health("/lora/n1/health/0"))
    browser.get(f"{url}/#lora/n9")
    shows("tbody td:is(:nth-child(3), :nth-child(4))", ["21 °C 3 days ago", "N s ago"])
    shows("#node h2", ["lora/n9"])
    assert "No node of this name" in texts(browser, "#findings")[0]
    assert texts(browser, "#facts div, #plots *, tr.chosen") == []

    browser.get(f"{url}/#/lora/n1")
    shows("figure:first-child figcaption > span", ["1 reading, 21 °C"])
    browser.get(f"{url}/#lora/%")
    shows("#node h2", ["lora/%"])
    assert texts(browser, "#facts div, #plots *") == []


def test_without_the_collector_ages_keep_counting_and_nothing_looks_well(
    browser, shows, collector, url, gateway
):
    def step_browser_clock(minutes):
        browser.execute_script(f"const was = Date.now; Date.now = () => was() + {minutes * 60_000}")

    fill(gateway)
    browser.set_window_size(390, 700)
    browser.get(url)
    shows("tbody .badge", ["warning", "warning", "well"])
    step_browser_clock(-24 * 60)
    collector.stop()
    shows(".badge", ["unknown"] * 5)
    before = texts(browser, "#lost time")
    wait_until(lambda: texts(browser, "#lost time") != before, "the age to count on")

    # A phone's steady clock stands still while it sleeps, and only its wall clock moves on.
    step_browser_clock(180)
    shows("tbody td:nth-child(4)", ["3 h ago"] * 3)
    in_view = """scrollTo(0, document.body.scrollHeight);
        const box = document.querySelector('#lost').getBoundingClientRect();
        return scrollY > 300 && box.top >= 0 && box.bottom < innerHeight"""
    assert browser.execute_script(in_view)
    browser.set_window_size(1280, 1200)


def test_a_failing_output_shows_in_status_page_and_metrics(
    browser, shows, collect, gateway, lora_icn, db
):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        target = f"127.0.0.1:{deaf.getsockname()[1]}"
        url = collect("--http", 0, "--mqtt", f"mqtt://{target}").listening("http")
        gateway.push(reading("/lora/n1/temp/0", 2100))
        browser.get(url)
        shows("#outputs .badge", ["failing"])
        assert "mqtt output is failing" in texts(browser, "#alerts")[0]
        result = lora_icn("status", "--db", db, "--check")
        assert result.returncode == 1
        assert re.search(rf"mqtt +failing .* 1 +{target}\n  - .*refused", result.stdout)
        with urllib.request.urlopen(f"{url}/metrics") as response:
            assert b'lora_icn_output_failing{output="mqtt"} 1' in response.read()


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
