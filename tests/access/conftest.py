"""A guarded daemon that tests share, as long as they show it few bad tokens."""

import types

import pytest
from guarded import DOOR, TCP, TLS, add_token
from harness import Daemon


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    state = folder / "state"
    tokens = {
        "deploy": add_token(state, "admin", "deploy"),
        "call": add_token(state, "user"),
        "narrow": add_token(state, "narrow", "call", "--allow", "door.[er]*", "--allow", "*.who"),
    }
    listen = (TLS, TCP, f"unix://{folder}/s")
    with Daemon(*DOOR, "--allow-upload", "--state-dir", state, listen=listen) as daemon:
        tls, tcp, unix = daemon.urls
        yield types.SimpleNamespace(
            daemon=daemon, state=state, tokens=tokens, tls=tls, tcp=tcp, unix=unix, **tokens
        )
    assert "tw1_" not in daemon.log
    assert not any(token.split("_")[1] in daemon.log for token in tokens.values())
