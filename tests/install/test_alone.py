"""The command with no file beside it, as `cargo install` leaves it. from_git.py has the rest."""

import shutil
import subprocess

import pytest
from installed import IDENTITY, User
from support import LORA_ICN, ROOT

FIRMWARE = ROOT / "out/firmware"


@pytest.fixture
def user(tmp_path):
    return User(LORA_ICN, tmp_path)


def test_the_firmware_is_built_once_from_source_that_cargo_finds_whole(user):
    calls = user.folder / "calls"
    user.install("make", f'#!/bin/sh\necho "$* $CARGO_TARGET_DIR" >>"{calls}"\nexit $STATUS\n')
    assert "release archive" in user.run("firmware", status=1, STATUS="2").stderr
    folders = {user.run("firmware", STATUS="0", CARGO_TARGET_DIR="x").stdout for _ in range(2)}
    assert calls.read_text().split() == ["firmware"] * 2
    [tree] = user.cache.glob("lora-icn/*")
    assert folders == {f"{tree}/out/firmware\n"}
    for argv, folder in [
        ("make --dry-run firmware", tree),
        ("cargo tree --workspace --locked --offline", tree / "boards/nrf52840"),
    ]:
        subprocess.run(argv.split(), cwd=folder, check=True, stdout=subprocess.DEVNULL)


def test_flash_erases_the_chip_only_when_told_to_and_keeps_to_one_board(user):
    result = user.run("flash", "gateway", "--firmware", FIRMWARE, "--erase", "--board", "683512345")
    assert result.stdout == f"identity {IDENTITY}\n"
    load, commander = user.pyocd_calls()
    assert load[-3:] == ["--erase", "chip", str(FIRMWARE / "gateway.hex")]
    assert "--uid=683512345" in load and "--uid=683512345" in commander


def test_flash_names_the_remedy_for_each_failure(user):
    flash = ["flash", "node", "--firmware", FIRMWARE]
    assert "pipx install pyocd" in user.run(*flash, "--pyocd", "./none", status=1).stderr
    assert "J-Link" in user.run(*flash, status=1, FAILING="load").stderr
    assert [call[0] for call in user.pyocd_calls()] == ["load"]
    unread = user.run(*flash, FAILING="commander")
    assert unread.stdout == "" and "type `identity`" in unread.stderr


def test_flash_touches_no_board_without_our_firmware(user):
    assert "node.hex" in user.run("flash", "node", "--firmware", ".", status=2).stderr
    shutil.copy(FIRMWARE / "node.hex", user.folder)
    (user.folder / "node.elf").write_bytes((FIRMWARE / "node.elf").read_bytes()[:5000])
    assert "not LoRa-ICN firmware" in user.run("flash", "node", "--firmware", ".", status=2).stderr
    assert user.pyocd_calls() == []


def test_examples_never_replace_an_edited_file(user):
    user.run("examples")
    edited = user.folder / "examples/demo.toml"
    edited.write_text("mine")
    assert "demo.toml differs" in user.run("examples").stderr
    assert edited.read_text() == "mine"
    assert "name a folder" in user.run("examples", edited, status=2).stderr
