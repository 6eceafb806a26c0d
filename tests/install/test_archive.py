"""The release archive, unpacked outside the tree. `make check-install` gives it a release build."""

import re
import shlex
import subprocess

import pytest
from installed import User
from support import LORA_ICN, ROOT


def run(*argv, **options):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    run("make", "archive", f"DIST={folder}", f"LORA_ICN={LORA_ICN}", cwd=ROOT)
    [archive] = folder.glob("lora-icn-*.tar.gz")
    run("sha256sum", "--check", f"{archive}.sha256", cwd=folder)
    (folder / "prefix").mkdir()
    run("tar", "-xzf", archive, "--strip-components=1", "-C", folder / "prefix")
    return folder / "prefix"


@pytest.fixture
def user(prefix, tmp_path):
    """The command is reached through a link, as from ~/.local/bin."""
    (tmp_path / "lora-icn").symlink_to(prefix / "bin/lora-icn")
    return User(tmp_path / "lora-icn", tmp_path)


def test_it_runs_the_demo_and_plans_a_site(user):
    user.runs_the_demo()
    user.plans_a_site()


def test_it_flashes_the_firmware_that_it_brings(user, prefix):
    assert user.flashes_both_boards() == prefix / "share/lora-icn/firmware"
    assert not user.cache.exists()


def test_its_c_example_builds_with_its_library(prefix, tmp_path):
    library = prefix / "share/lora-icn/c-library"
    sources = [*library.glob("example/*.c"), library / "lib/host/liblora_icn.a"]
    run("cc", "-I", library / "include", *sources, "-o", tmp_path / "example")
    assert {each.name for each in library.glob("lib/*")} == {"host", "cortex-m4", "cortex-m4f"}


def test_bash_completes_commands_and_flags(prefix):
    script = prefix / "share/bash-completion/completions/lora-icn"
    [function] = re.findall(r"-F (\S+)", run("bash", "-c", f". {script}; complete -p lora-icn"))

    def complete(*words):
        line = f"COMP_WORDS=(lora-icn {' '.join(words)}); COMP_CWORD={len(words)}"
        call = f"{function} lora-icn {words[-1]} {('lora-icn', *words)[-2]}"
        return run("bash", "-c", f'. {script}; {line}; {call}; echo "${{COMPREPLY[@]}}"').split()

    assert complete("fl") == ["flash"]
    assert complete("bridge", "--cap") == ["--capture"]
    for other in "zsh/site-functions/_lora-icn", "fish/vendor_completions.d/lora-icn.fish":
        assert "capture" in (prefix / "share" / other).read_text()


def test_the_services_use_only_flags_that_exist(prefix, user):
    units = list(prefix.glob("lib/systemd/system/*.service"))
    assert len(units) == 2
    for unit in units:
        line = re.search(r"^ExecStart=(.*)", unit.read_text().replace("\\\n", ""), re.MULTILINE)[1]
        user.run(*shlex.split(line)[1:], "--help")


def test_it_has_the_licence_and_the_examples(prefix):
    assert (prefix / "share/doc/lora-icn/LICENSE").read_text() == (ROOT / "LICENSE").read_text()
    for scenario in (ROOT / "examples").glob("*.toml"):
        shipped = prefix / "share/lora-icn/examples" / scenario.name
        assert shipped.read_text() == scenario.read_text()
