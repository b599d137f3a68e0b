"""What `meson install` gives a system: the units, the config, the man page and completion."""

import re
import shutil
import signal
import subprocess

import pytest
from harness import HANDLERS, KERNELS, ROOT, TRACEWIRED, build_option, install

import tracewire

DROP_INS = sorted((ROOT / "systemd" / "drop-ins").glob("*.conf"))


def output_of(*command):
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout + ended.stderr


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("root")
    install(folder)
    return folder


@pytest.fixture
def prefix(root):
    return root / build_option("prefix").lstrip("/")


@pytest.fixture
def units(root, prefix, tmp_path):
    """The installed units, made to name the programs where they now lie."""
    paths = []
    for unit in sorted((prefix / "lib/systemd/system").iterdir()):
        paths.append(tmp_path / unit.name)
        paths[-1].write_text(re.sub(r"(?m)^(Exec\w+=)", rf"\1{root}", unit.read_text()))
    assert [path.name for path in paths] == ["tracewired.service", "tracewired.socket"]
    return paths


@pytest.mark.parametrize("drop_ins", [[], DROP_INS], ids=["alone", "with every drop-in"])
def test_systemd_finds_no_fault_and_little_exposure(units, tmp_path, drop_ins):
    (tmp_path / "tracewired.service.d").mkdir()
    for drop_in in drop_ins:
        shutil.copy(drop_in, tmp_path / "tracewired.service.d")
    assert "tracewired" not in output_of("systemd-analyze", "verify", "--man=no", *units)
    report = output_of("systemd-analyze", "security", "--offline=true", "--threshold=30", units[0])
    assert ("Service process receives ambient capabilities" in report) == bool(drop_ins)


def test_the_config_serves_what_is_put_in_its_folder_and_outlives_an_install(
    root, prefix, start_daemon, tmp_path
):
    unit = (prefix / "lib/systemd/system/tracewired.service").read_text()
    config = root / re.search(r"--config /(\S+)", unit)[1]
    daemon = start_daemon("--config", config, "--state-dir", tmp_path / "state")

    def reloaded(count):
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_for_log("(?m)^reloaded$", count)
        with tracewire.connect(daemon.url) as board:
            return {each["name"].split(".")[0] for each in board.functions()}

    added = [
        shutil.copy(f, config.parent / "handlers") for f in (KERNELS, HANDLERS / "system_trial.py")
    ]
    assert reloaded(1) == {"kernels", "system_trial"}
    for path in added:
        (root / path).unlink()
    assert reloaded(2) == set()

    config.write_text("# edited\n")
    install(root)
    assert config.read_text() == "# edited\n"


def test_the_man_page_has_every_flag(prefix):
    page = (prefix / "share/man/man8/tracewired.8").read_text().replace("\\-", "-")
    helps = output_of(TRACEWIRED, "--help") + output_of(TRACEWIRED, "token", "add", "--help")
    assert set(re.findall(r"--[a-z-]+", page)) == set(re.findall(r"--[a-z-]+", helps))


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("--sta", "--state-dir"), ("--error-detail lo", "locals"), ("token add x --ro", "--role")],
)
def test_bash_completes(prefix, typed, offered):
    script = """
        source /usr/share/bash-completion/bash_completion; source "$1"; shift
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMP_LINE=$*; COMP_POINT=${#COMP_LINE}
        _tracewired "$1"; echo "${COMPREPLY[@]}"
    """
    completion = prefix / "share/bash-completion/completions/tracewired"
    assert (
        output_of("bash", "-c", script, "-", completion, TRACEWIRED, *typed.split())
        == offered + "\n"
    )


def test_the_packages_have_the_programs_version():
    assert (
        (ROOT / "debian/changelog").read_text().startswith(f"tracewire ({tracewire.__version__})")
    )
    assert output_of(TRACEWIRED, "--version") == f"tracewired {tracewire.__version__}\n"
