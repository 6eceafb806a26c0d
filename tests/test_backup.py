"""`lora-icn site backup` encrypts, and `restore` reads its files, `age`'s and the release's."""

import os
import pty
import select
import shutil
import subprocess
import termios
import tomllib

import pytest
from support import DEADLINE, LORA_ICN, PASSPHRASE, ROOT, wait_until

# Written by 0.1.0, for a site in which n1 and n2 sign and n1 has been revoked.
RELEASED = ROOT / "tests/released_site"


def at_a_terminal(argv, *answers):
    """Run a program, type an answer at each prompt, and return its exit status and the screen."""
    ours, theirs = pty.openpty()
    environment = {name: text for name, text in os.environ.items() if "PASSPHRASE" not in name}
    argv = ["setsid", "--ctty", "--wait", *map(str, argv)]
    process = subprocess.Popen(argv, stdin=theirs, stdout=theirs, stderr=theirs, env=environment)
    screen = bytearray()

    def shown():
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 4096))
        return screen

    try:
        for count, answer in enumerate(answers, 1):
            wait_until(lambda count=count: shown().count(b": ") >= count, "a prompt")
            wait_until(lambda: not termios.tcgetattr(theirs)[3] & termios.ECHO, "hidden input")
            os.write(ours, f"{answer}\n".encode())
        return process.wait(DEADLINE), shown().decode()
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)


def secret(folder):
    return tomllib.loads((folder / "site.key").read_text())["secret"]


def test_a_backup_made_at_a_terminal_hides_the_key_and_opens_with_age(farm, site, tmp_path):
    backup, plain = tmp_path / "backup", tmp_path / "plain"
    command = [LORA_ICN, "site", "backup", backup, "--dir", farm]
    status, screen = at_a_terminal(command, PASSPHRASE, "another")
    assert (status, backup.exists()) == (2, False) and "differ" in screen

    status, screen = at_a_terminal(command, PASSPHRASE, PASSPHRASE)
    assert status == 0 and PASSPHRASE not in screen
    version, recipient, rest = backup.read_bytes().split(b"\n", 2)
    assert version == b"age-encryption.org/v1"
    assert recipient.startswith(b"-> scrypt ") and recipient.endswith(b" 18")
    assert secret(farm).encode() not in rest and bytes.fromhex(secret(farm)) not in rest

    assert at_a_terminal(["age", "--decrypt", "--output", plain, backup], PASSPHRASE)[0] == 0
    site(tmp_path / "new", "restore", plain, "--no-revocations")
    assert secret(tmp_path / "new") == secret(farm)


def test_a_script_gives_the_passphrase_in_a_file_and_gets_no_backup_without_one(
    lora_icn, farm, site, tmp_path, monkeypatch
):
    monkeypatch.delenv("LORA_ICN_PASSPHRASE", raising=False)
    backup, file = tmp_path / "backup", tmp_path / "passphrase"
    result = lora_icn("site", "backup", backup, "--dir", farm, stdin=subprocess.DEVNULL)
    assert result.returncode == 2 and "--passphrase-file" in result.stderr
    file.write_text("\n")
    assert "empty" in site(farm, "backup", backup, "--passphrase-file", file, status=2)
    assert not backup.exists()

    file.write_bytes(f"{PASSPHRASE}\r\n".encode("utf-8-sig"))
    site(farm, "backup", backup, "--passphrase-file", file)
    restore = [LORA_ICN, "site", "restore", backup, "--dir", tmp_path / "new", "--no-revocations"]
    assert at_a_terminal(restore, PASSPHRASE)[0] == 0
    assert secret(tmp_path / "new") == secret(farm)


def test_a_wrong_passphrase_neither_opens_nor_replaces_a_backup(farm, site, tmp_path):
    backup, file = tmp_path / "backup", tmp_path / "passphrase"
    site(farm, "backup", backup)
    site(farm, "backup", backup)
    before = backup.read_bytes()
    file.write_text("a slip")
    for folder, command in ((farm, "backup"), (tmp_path / "new", "restore")):
        assert "does not open" in site(folder, command, backup, "--passphrase-file", file, status=2)
    assert backup.read_bytes() == before and not (tmp_path / "new").exists()


@pytest.mark.parametrize("kept", [30, 170, -1])
def test_a_backup_that_is_cut_short_is_refused(farm, site, tmp_path, kept):
    site(farm, "backup", backup := tmp_path / "backup")
    backup.write_bytes(backup.read_bytes()[:kept])
    assert "damaged" in site(tmp_path / "new", "restore", backup, status=2)


def test_a_backup_of_the_release_restores_and_the_site_keeps_its_sink_key(
    lora_icn, site, listed, tmp_path
):
    folder, backup = tmp_path / "site", shutil.copy(RELEASED / "site.backup", tmp_path)
    restore = ["site", "restore", backup, "--dir", folder, "--revocations", RELEASED]
    assert lora_icn(*restore, stdin=subprocess.DEVNULL).returncode == 0
    assert sorted(row["kind"] for row in listed(folder).values()) == ["gateway", "node", "revoked"]
    old, new = (tomllib.loads((it / "trust.toml").read_text()) for it in (RELEASED, folder))
    assert (new["anchor"], new["sink_key"]) == (old["anchor"], old["sink_key"])

    assert "in the clear" in site(folder, "backup", backup)
    assert secret(folder).encode() not in (tmp_path / "site.backup").read_bytes()
