"""`tracewire symbolize`, on the crash of a plugin that was stripped for its board."""

import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from harness import ROOT, Daemon, compile_plugin

import tracewire

SOURCE = """\
#include <tracewire/plugin_abi.h>

static inline __attribute__((always_inline)) void poke(volatile int* where) {
  *where = 1;
}

static void fall(void* self, tw_call* call, const tw_value* const* arguments) {
  poke(self);
  __asm__("");
}

static void load(const tw_host* host, tw_call* loading) {
  host->define(loading, &(tw_function){.name = "fall", .run = fall});
}

const tw_plugin* tracewire_plugin(void) {
  static const tw_plugin plugin = {TW_PLUGIN_ABI, "bare", load};
  return &plugin;
}
"""


@pytest.fixture(scope="module")
def crash(tmp_path_factory):
    laptop, board = tmp_path_factory.mktemp("laptop"), tmp_path_factory.mktemp("board")
    (laptop / "bare.c").write_text(SOURCE)
    built = compile_plugin(laptop / "bare.c", "-O1", "-Wl,--build-id", compiler="cc")
    subprocess.run(["strip", built, "-o", board / "bare.so"], check=True)
    with Daemon("--plugin", board / "bare.so") as daemon, tracewire.connect(daemon.url) as link:
        with pytest.raises(tracewire.Crashed) as caught:
            link.call("bare.fall")
        daemon.wait_for_log("Error id")
    assert not caught.value.traceback[-1]["file"]
    tracewire.dump_error(caught.value, saved := board / "crash.json")
    return SimpleNamespace(laptop=laptop, board=board, saved=saved, log=daemon.log)


def command(*arguments, stdin="", **options):
    return subprocess.run(
        [sys.executable, "-m", "tracewire", *arguments],
        env={**os.environ, "PYTHONPATH": str(ROOT / "client" / "python")},
        input=stdin,
        capture_output=True,
        text=True,
        **options,
    )


def assert_resolved(ended, crash):
    assert (ended.returncode, ended.stderr) == (0, "")
    file = f'File "{crash.laptop}/bare.c"'
    lines = "\n".join(line.strip(" |") for line in ended.stdout.splitlines())
    assert f"{file}, line 8, in fall\npoke(self);\n{file}, line 4, in poke\n*where = 1;" in lines
    assert "SIGSEGV" in lines


def test_a_saved_error_gets_its_lines_from_the_build_with_its_id(crash):
    assert_resolved(command("symbolize", crash.saved, crash.board, crash.laptop), crash)


def test_so_do_the_daemons_log_and_a_printed_error(crash):
    for text in (crash.log, command("show", crash.saved).stdout):
        assert_resolved(command("symbolize", "-", stdin=text, cwd=crash.laptop), crash)


def test_so_does_a_cause(crash, tmp_path):
    outer = RuntimeError("the job failed")
    outer.__cause__ = tracewire.load_error(crash.saved)
    saved = tracewire.dump_error(outer)
    assert_resolved(command("symbolize", "-", crash.laptop / "bare.so", stdin=saved), crash)


def test_a_stale_build_and_broken_files_are_not_believed(crash, tmp_path):
    (tmp_path / "bare.c").write_text("\n" + SOURCE)
    stale = compile_plugin(tmp_path / "bare.c", "-O1", "-Wl,--build-id", compiler="cc")
    for size in (4, 40, 2000):
        (tmp_path / f"cut{size}.so").write_bytes(stale.read_bytes()[:size])
    os.mkfifo(tmp_path / "pipe")
    ended = command("symbolize", crash.saved, tmp_path)
    build_id = json.loads(crash.saved.read_text())["error"]["traceback"][-1]["build_id"]
    assert ended.returncode == 1
    assert f"no file has the build id of {crash.board}/bare.so, {build_id}" in ended.stderr
    assert f"Module {crash.board}/bare.so+0x" in ended.stdout


def test_what_is_missing_is_named(crash, tmp_path):
    ended = command("symbolize", crash.saved, shutil.copy(crash.board / "bare.so", tmp_path))
    assert ended.returncode == 1
    assert "has no debug information" in ended.stderr
    for arguments, words in [
        ([crash.laptop / "bare.so", crash.saved], "give the error first"),
        ([tmp_path / "absent.json"], "No such file"),
        ([crash.saved, crash.laptop, "--addr2line", tmp_path / "absent"], "cannot run"),
    ]:
        ended = command("symbolize", *arguments)
        assert ended.returncode == 2
        assert words in ended.stderr


def test_a_boards_text_stays_text(tmp_path):
    assert command("symbolize", "-", tmp_path, stdin="a\x1b[2Jb\n").stdout == "a\\x1b[2Jb\n"
