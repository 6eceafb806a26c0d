"""Headless Chromium, kept off the network."""

import os
import shutil

from selenium import webdriver

FLAGS = [
    "--headless",
    "--window-size=1280,1200",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING"})
    # Chromium refuses to run as root with its sandbox.
    for flag in FLAGS + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(flag)
    driver = shutil.which("chromedriver")
    assert driver, "install Debian's chromium-driver"
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def texts(browser, selector):
    """Read in one step, since the page redraws itself."""
    script = "return [...document.querySelectorAll(arguments[0])].map((it) => it.textContent)"
    return browser.execute_script(script, selector)
