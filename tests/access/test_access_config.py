"""The config keys `include` and `handlers`, and an upstream's table."""

import shutil

import pytest
from guarded import member, tracewired
from harness import KERNELS

HANDLER = "import tracewire\n@tracewire.function\ndef one():\n    return 1\n"


def services_of(daemon):
    with member(daemon.url) as client:
        return client.hello["host"], [
            one["name"] for one in client.call("tw.status")[1]["services"]
        ]


def test_included_files_follow_in_name_order(start_daemon, write):
    config = write("main.toml", "name = 'main'\ninclude = 'conf.d'")
    write("conf.d/a.py", HANDLER)
    write("conf.d/20.toml", "name = 'last'")
    write("conf.d/10.toml", "name = 'first'\nservices.a.python = 'a.py'")
    for ignored in (".hidden.toml", "30.toml.dpkg-old"):
        write(f"conf.d/{ignored}", "no TOML")
    assert services_of(start_daemon("--config", config)) == ("last", ["a"])
    nested = write("conf.d/30.toml", "\n# Again.\ninclude = '.'")
    assert f"{nested}:2: include: " in tracewired("--check", "--config", config, status=1)


def test_each_file_in_the_handlers_folder_is_a_service(start_daemon, write, tmp_path):
    config = write("main.toml", "handlers = 'h'\ninclude = 'absent'\nname = 'b'")
    assert services_of(start_daemon("--config", config)) == ("b", [])
    for name in ("kernels.py", "my file.py", "tuned.py", "_helper.py", "notes.txt"):
        write(f"h/{name}", HANDLER)
    shutil.copy(KERNELS, tmp_path / "h")
    write("main.toml", "handlers = 'h'\nname = 'b'\nservices.slow.python = 'h/tuned.py'")
    assert services_of(start_daemon("--config", config)) == ("b", ["kernels", "my_file", "slow"])


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("token_file = 'f'", "an upstream needs a url"),
        ("url = 'tcp://127.0.0.1:1'\nca = 'f'", "ca needs a tls:// url"),
        ("url = 'tls://127.0.0.1:1'\ntoken = 'tw1_cut'", "expected the string that `token add`"),
        ("url = 'tls://127.0.0.1:1'\nca = 'absent'", "cannot use the CA file"),
    ],
)
def test_a_bad_upstream_is_refused(write, table, expected):
    said = tracewired("--check", "--config", write("c.toml", f"[upstreams.a]\n{table}"), status=1)
    assert expected in said and "tw1_" not in said
