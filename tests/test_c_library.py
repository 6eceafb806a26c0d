"""The C library, as `make c-library` leaves it: on the host, and on a Cortex-M4 in QEMU."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from support import DEADLINE, LORA_ICN, ROOT

LIBRARY = ROOT / "out/c-library"
HEADER = LIBRARY / "include/lora_icn.h"
SOURCE = ROOT / "node/c"
EXAMPLE = [SOURCE / "example/main.c", SOURCE / "example/board.c"]
GUEST = LORA_ICN.parent / "examples/guest"

ARM = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb"]
COMPILERS = {
    "host": ["gcc", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
    "cortex-m4": [*ARM, "-mfloat-abi=soft"],
    "cortex-m4f": [*ARM, "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"],
}
CHIPS = ["cortex-m4", "cortex-m4f"]
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", f"-I{HEADER.parent}", f"-I{SOURCE}/example"]
FOR_QEMU = ["--specs=rdimon.specs", "-Wl,--section-start=.vectors=0", SOURCE / "tests/reset.c"]
QEMU = [
    *["qemu-system-arm", "-machine", "mps2-an386", "-nodefaults", "-display", "none"],
    *["-nic", "none", "-semihosting", "-icount", "shift=0,sleep=off", "-kernel"],
]
# `ldm.w r4, {r6}` in p256-cm4, which QEMU 7.2 refuses, and `ldr.w r6, [r4]`.
# See docs/reference/c-library.md.
ONE_REGISTER_LDM, SAME_AS_LDR = bytes.fromhex("94e84000"), bytes.fromhex("d4f80060")
# Signed readings need more slots than the site's usual schedule has.
SIGNING = ["--signs", "schedule.mo=4"]
OPERATOR_TASKS = ["get /lora/c1/level/next", "call led on", "call fetch /lora/n1/temp/latest"]


def run(*argv, **options):
    """What a program prints, standard output first. It must succeed."""
    argv = list(map(str, argv))
    done = subprocess.run(argv, capture_output=True, text=True, timeout=DEADLINE, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout + done.stderr


def archive(cpu):
    return LIBRARY / "lib" / cpu / "liblora_icn.a"


def build(folder, cpu, *arguments):
    """Links a program, and gives the command that runs it."""
    program, is_host = folder / f"{cpu}.elf", cpu == "host"
    flags = [*STRICT, "-std=c99", "-Wl,--fatal-warnings", *([] if is_host else FOR_QEMU)]
    run(*COMPILERS[cpu], *flags, *arguments, archive(cpu), "-o", program)
    if is_host:
        return [program]
    program.write_bytes(program.read_bytes().replace(ONE_REGISTER_LDM, SAME_AS_LDR))
    return [*QEMU, program]


def around_example(name):
    """The arguments that put a file's __wrap_ functions between the example and what it calls."""
    source = SOURCE / "tests" / name
    wrapped = set(re.findall(r"__wrap_(\w+)\(", source.read_text()))
    return [*EXAMPLE, source, *(f"-Wl,--wrap={function}" for function in wrapped)]


def symbols(path, *options):
    lines = run("nm", "--portability", "--quiet", *options, path).splitlines()
    return {line.split()[0] for line in lines if line and not line.endswith(":")}


def declarations():
    """The header's constants, types and functions, one a line."""
    text = re.sub(r"//.*|/\*(?s:.*?)\*/", "", HEADER.read_text())
    constants = re.findall(r"#define LORA_ICN_(?!API_VERSION)\w+ .+", text)
    text = " ".join(re.sub(r'#.*|extern "C" \{', "", text).split())
    return constants + re.findall(r"typedef [^{]+\{[^}]+\}|\w+ lora_icn_\w+\([^;]+;", text)


@pytest.fixture(scope="module")
def on_host(tmp_path_factory):
    """What the example and its site print."""
    return run(GUEST, *OPERATOR_TASKS, "--", *build(tmp_path_factory.mktemp("c"), "host", *EXAMPLE))


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    """trial(name, ...) runs the example under tests/trials.c, with arguments for the site."""
    program = build(tmp_path_factory.mktemp("c"), "host", *around_example("trials.c"))
    return lambda name, *arguments: run(GUEST, *arguments, "--", *program, name)


def pushed(output):
    """The numbers and values of the temperatures that reached the sink."""
    found = re.findall(r"sink: /lora/c1/temp/(\d+) = (\S+) °C", output)
    return {(int(number), round(float(value) * 100)) for number, value in found}


def logged(output):
    return {(int(n), int(value)) for n, value in re.findall(r"logged 0 (\d+) (\d+)", output)}


def test_the_example_joins_pushes_and_answers(on_host):
    assert pushed(on_host) >= {(number, 2150 + number) for number in range(10)}
    assert "get /lora/c1/level/next: /lora/c1/level/0 = 730 mm\n" in on_host
    assert 'call led on: "lit"\n' in on_host
    assert re.search(r"node: fetched /lora/n1/temp/\d+, 4 bytes", on_host)


@pytest.mark.parametrize("cpu", CHIPS)
def test_a_cortex_m4_does_just_what_the_host_does(cpu, on_host, tmp_path):
    output = run(GUEST, *OPERATOR_TASKS, "--", *build(tmp_path, cpu, *EXAMPLE))
    assert [line for line in output.splitlines() if "qemu" not in line] == on_host.splitlines()


@pytest.mark.parametrize("cpu", COMPILERS)
def test_bad_calls_are_refused(cpu, tmp_path):
    assert "0 failures" in run(*build(tmp_path, cpu, SOURCE / "tests/guards.c")).splitlines()


@pytest.mark.parametrize("cpu", COMPILERS)
def test_only_the_headers_functions_are_global_and_little_is_needed(cpu):
    declared = set(re.findall(r"^\w+ (lora_icn_\w+)\(", "\n".join(declarations()), re.MULTILINE))
    assert "lora_icn_start" in declared
    assert symbols(archive(cpu), "--extern-only", "--defined-only") == declared
    needed = {"abort", "bcmp", "memcmp", "memcpy", "memmove", "memset"} if cpu == "host" else set()
    assert symbols(archive(cpu), "--undefined-only") <= needed


@pytest.mark.parametrize("cpu", CHIPS)
def test_it_has_no_variables_and_the_right_float_abi(cpu):
    assert run("size", archive(cpu)).splitlines()[1].split()[1:3] == ["0", "0"]
    attributes = run("readelf", "--arch-specific", archive(cpu))
    assert ("Tag_ABI_VFP_args: VFP registers" in attributes) == (cpu == "cortex-m4f")


@pytest.mark.parametrize("cpu", CHIPS)
@pytest.mark.parametrize("other", ["libgcc.a", "libc.a", "libc_nano.a", "Rust's"])
def test_it_links_with_the_whole_of_another_runtime(cpu, other, tmp_path):
    if other == "Rust's":
        # Without its own functions, this is what any other Rust library brings.
        target = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "boards/nrf52840/target"))
        triple = "thumbv7em-none-eabi" + "hf" * (cpu == "cortex-m4f")
        path = tmp_path / "rust.a"
        raw = target / triple / "release/liblora_icn.a"
        # nm lists no symbols of an object that also holds LLVM bitcode.
        changes = ["--wildcard", "--localize-symbol=lora_icn_*", "--remove-section=.llvmbc"]
        run("arm-none-eabi-objcopy", *changes, raw, path)
    else:
        path = run(*COMPILERS[cpu], f"-print-file-name={other}").strip()
    # The library has its own copies of some, so a clash is possible.
    shared = symbols(path, "--extern-only", "--defined-only") & symbols(archive(cpu))
    assert any(name.startswith("__aeabi_") for name in shared)
    wanted = [f"--undefined={name}" for name in shared]
    whole = ["--whole-archive", archive(cpu), "--no-whole-archive"]
    run("arm-none-eabi-ld", "-r", *wanted, path, *whole, "-o", tmp_path / "both.o")


@pytest.mark.parametrize("cpu", ["host", "cortex-m4"])
@pytest.mark.parametrize("language", [["-xc", "-std=c99"], ["-xc++", "-std=c++11"]])
def test_the_header_stands_alone_and_has_no_padding_that_a_later_field_could_take(cpu, language):
    run(*COMPILERS[cpu], *STRICT, "-Wpadded", "-fsyntax-only", *language, HEADER)


def test_the_header_only_ever_grows():
    """To freeze what a release has added, write declarations() to that file again."""
    frozen = (SOURCE / "tests/released.txt").read_text().splitlines()
    current = declarations()
    assert len(frozen) > 30
    for line in frozen:
        start = line.removesuffix("}")
        assert any(it == line or (start != line and it.startswith(start)) for it in current), line


def test_no_logged_reading_is_lost_or_changed_by_power_cuts(trial):
    output = trial("cuts", "duration=4h")
    assert output.count("\ncut\n") >= 10
    assert len(logged(output)) > 100
    assert set(sorted(logged(output))[:-2]) <= pushed(output)
    assert len(dict(pushed(output))) == len(pushed(output))


def test_a_port_may_be_as_late_as_the_contract_says(trial):
    output = trial("late", "duration=2h", "get /lora/c1/level/next")
    assert pushed(output) >= {(number, 2150 + number) for number in range(110)}
    assert "/lora/c1/level/0 = 730 mm" in output
    assert "\nlost\n" not in output
    utc = re.search(r"state 2 refusal 0 backlog [01] utc (\d+)", output)
    assert int(utc[1]) / 1e6 == pytest.approx(1_767_225_600 + 7200, abs=0.4)


def test_a_failed_sensor_gives_no_reading(trial):
    output = trial("sensor")
    assert output.count("failed 0\n") == 3
    assert min(pushed(output)) == (0, 2153)


def test_a_node_can_sign_its_own_readings(trial):
    assert (5, 2155) in pushed(trial("plain", *SIGNING))


def test_commands_files_and_fetches_reach_the_application(trial):
    calls = ["call led dim", "call dance", "call set interval=2m", "call fetch /nobody/home"]
    output = trial("plain", "duration=1h", "publish hello there", *calls)
    assert "file note hello there\n" in output
    assert re.search(r"call led dim: refused by the node: .*argument", output)
    assert re.search(r"call dance: refused by the node: .*no such method", output)
    assert "configured 120000\n" in output
    assert "unanswered\n" in output


def test_a_refusal_names_its_remedy(trial):
    output = trial("misnamed")
    assert "node: the site's list gives this node another name: set that name" in output
    assert f"refusal {-256 - 23} " in output
    assert "sink:" not in output


def test_a_node_that_has_left_is_silent(trial):
    output = trial("leave")
    assert 5 <= len(logged(output)) <= 10
    assert "state 0 " in output


@pytest.mark.parametrize("has_aes", [0, 1])
def test_figures_are_measured_over_a_handshake_signed_readings_and_a_file(has_aes, tmp_path):
    """`make c-figures` shows what this prints."""
    sources = [*around_example("figures.c"), f"-DHAS_AES={has_aes}", "-Wno-format"]
    site = [GUEST, *SIGNING, *OPERATOR_TASKS, "publish a file", "duration=30m"]
    output = run(*site, "--", *build(tmp_path, "cortex-m4f", *sources))
    assert (5, 2155) in pushed(output)
    figures = re.findall(r"^lora_icn_.*", output, re.MULTILINE)
    assert len(figures) == 4
    print("", *figures, "" if has_aes else run("size", *map(archive, CHIPS)), sep="\n")
