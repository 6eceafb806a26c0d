"""`cargo install` from a git URL, and the firmware that the command then builds for itself.

It compiles both from cold, so only `make check-install` runs it. It installs the last commit.
"""

import os
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest
from installed import User
from support import ROOT


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """The installed command, with the repository and cargo's copies of it deleted."""
    folder = tmp_path_factory.mktemp("git")
    origin = folder / f"lora-icn-{secrets.token_hex(4)}"
    subprocess.run(["git", "clone", "--quiet", "--bare", ROOT, origin], check=True)
    install = ["cargo", "install", "--locked", "--git", origin.as_uri(), "lora-icn"]
    try:
        subprocess.run([*install, "--root", folder], cwd=folder, check=True)
    finally:
        cargo = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
        for copy in [origin, *cargo.glob(f"git/*/{origin.name}-*")]:
            shutil.rmtree(copy)
    return folder / "bin/lora-icn"


def test_it_runs_the_demo_and_plans_a_site(program, tmp_path):
    user = User(program, tmp_path)
    user.runs_the_demo()
    user.plans_a_site()


def test_it_builds_the_firmware_and_flashes_that(program, tmp_path):
    user = User(program, tmp_path)
    assert user.flashes_both_boards().is_relative_to(user.cache)
