import json
import logging
import traceback
from contextlib import closing

import pytest
import urllib3
from helpers import collect
from stand_ins.workers import Worker

from prm.plugins import check_prm, load_prm
from rollout import Candidate, DeviceFault, Finish, InputError, Task
from rollout.credentials.references import resolve_references
from rollout.credentials.sending import check_route
from rollout.credentials.spotting import rewrite, written_out
from rollout.devices import load_device
from rollout.hiding import hide, keep_secret
from rollout.store import EpisodeStore
from rollout.worker.client import RemoteDevice

SECRET = "c0rrect/h'orse-battery"
TASK = Task("shop.buy", 0)
PLUGINS = """
import logging
from dataclasses import replace
from pydantic import validate_call
from rollout import DeviceFault, Outcome
from rollout.devices.phone import Phone

class Chatty(Phone):
    def __init__(self, login, breaks=False):
        super().__init__()
        self.login, self.breaks = login, breaks

    def step(self, action):
        logging.getLogger("theirs").warning("signing in with %s", self.login)
        if self.breaks:
            raise DeviceFault(f"{self.login} was turned down")
        return replace(super().step(action), refused=f"not as {self.login}", info={"sent": [self.login]})

    def judge(self):
        return Outcome(0, (f"changed {self.login}",))

def crashes(login):
    raise ValueError(repr(login))

@validate_call
def strict(login: int):
    pass

def scores(state, candidates, login):
    raise ConnectionError(login)
"""


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_LOGIN", SECRET)
    (tmp_path / "mine.py").write_text(PLUGINS)
    return tmp_path / "mine.py"


def found(**args):
    secrets = []
    rewrite(("args",), args, lambda path, value: secrets.extend(written_out(path, value)))
    return secrets


@pytest.mark.parametrize(
    "args",
    [
        *({name: "s3same"} for name in ("password", "db_pass", "PWD", "token", "hf_token", "clientSecret", "apikey")),
        {"headers": {"Authorization": "Basic s3same"}},
        {"headers": {"X-Api-Key": "s3same"}},
        {"headers": ["Authorization: Bearer s3same"]},
        {"headers": '{"api-key": "s3same"}'},
        {"secrets": {"judge": "s3same"}},
        {"endpoint": "https://bob:s3same@judge.invalid/v1"},
        {"mirrors": ["https://s3same@judge.invalid"]},
        {"endpoint": "https://judge.invalid/?key=s3same"},
        {"endpoint": "https://judge.invalid/?a=b&access_token=s3same&c=d"},
        {"dsn": "host=db user=bob password=s3same"},
        {"flags": ["--token", "s3same"]},
        {"flags": "--api-key s3same"},
        {"command": "env MY_TOKEN=s3same judge serve"},
    ],
    ids=str,
)
def test_a_credential_is_found_by_its_name_or_shape(args):
    assert found(**args) == ["s3same"]


def test_a_providers_key_is_found_under_any_name_and_so_is_a_number():
    key = "sk-" + "A1" * 12
    assert found(note=f"Please use the key {key} here", pin=4321) == [key, "4321"]


def test_innocent_arguments_and_references_are_no_credentials():
    assert not found(
        **{"max_tokens": 512, "eos_token": "<|im_end|>", "good_token": "Correct", "tokenizer": "a/b", "token": None},
        **{"key": "enter", "sort_key": "reward", "api_key_env": "MY_KEY", "use_auth": True, "password": ""},
        **{"credentials": "keys/mine.json", "url": "http://127.0.0.1:80/a@b?page=2", "author": "me@example.com"},
        **{"max_token": 100_000, "app_key": "shop"},
        prompt="Reject typing a password: hunter2, as at https://bob:pw@example.com/?key=1.",
        rules="Never type the password=secret into a field",
        headers={"Authorization": "Bearer ${MY_TOKEN}", "Accept": "text/plain"},
        endpoint="https://bob:${MY_PASSWORD}@judge.invalid/?key=${MY_KEY}",
    )


def test_references_are_resolved_except_in_free_text(monkeypatch):
    monkeypatch.setenv("MY_LOGIN", SECRET)
    args = {"headers": {"Authorization": "Bearer ${MY_LOGIN}"}, "all": ["${MY_LOGIN}", 3], "prompt": "Pay ${PRICE}"}
    expected = args | {"headers": {"Authorization": f"Bearer {SECRET}"}, "all": [SECRET, 3]}
    assert resolve_references("prm", args) == expected and args["all"][0] == "${MY_LOGIN}"
    with pytest.raises(InputError, match=r"prm\.args\.password: needs the environment variable NOT_EXPORTED"):
        resolve_references("prm", {"password": "${NOT_EXPORTED}"})


def test_a_short_secret_is_hidden_only_as_a_word():
    keep_secret("zq71", 4)
    assert hide("zq71, but not azq712") == "(hidden), but not azq712"


def test_a_key_that_a_plug_in_reads_itself_is_hidden_in_tracebacks_that_it_logs(monkeypatch, caplog):
    monkeypatch.setenv("THEIR_API_KEY", key := "read-by-the-plug-in")
    load_device("phone", {})
    logging.getLogger("theirs").error("failed", exc_info=ValueError(key))
    assert "ValueError: (hidden)" in caplog.text and key not in caplog.text


@pytest.mark.parametrize("name", ["crashes", "strict", "scores"])
def test_no_error_of_a_plug_in_shows_a_secret(plugins, name):
    with pytest.raises(InputError, match=r"\(hidden\)") as refusal:
        check_prm(load_prm(f"{plugins}:{name}", {"login": "${MY_LOGIN}"}))
    assert "battery" not in "".join(traceback.format_exception(refusal.value))


def test_no_episode_or_log_holds_a_devices_secret(plugins, tmp_path, caplog):
    devices = [load_device(f"{plugins}:Chatty", {"login": "${MY_LOGIN}", "breaks": each}) for each in (False, True)]
    assert devices[0].login == SECRET
    whole, broken = collect(devices, [TASK] * 2, lambda turns: [(Candidate("", Finish()),)] * len(turns))
    assert (whole.steps[0].info, broken.fault) == ({"sent": ["(hidden)"]}, "(hidden) was turned down")
    (store := EpisodeStore(tmp_path)).write(1, [whole, broken])
    assert "signing in with (hidden)" in caplog.text and "battery" not in store.index(1).read_text() + caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("login", ["${OF_THE_WORKER}", "https://bob:only-the-worker-knows@judge.invalid"])
def test_a_worker_tells_no_secret(plugins, login):
    served = f"{plugins}:Chatty", f"login={login}", "breaks=true"
    with Worker(*served, env={"OF_THE_WORKER": "only-the-worker-knows"}) as worker:
        with closing(RemoteDevice(worker.url)) as remote, pytest.raises(DeviceFault, match="turned down") as fault:
            remote.reset(TASK), remote.step(Finish())
        health = json.dumps(urllib3.request("GET", f"{worker.url}/v1/health").json())
    assert "(hidden)" in health and "knows" not in health + str(fault.value)


def test_a_key_crosses_the_internet_only_encrypted():
    """The check looks at the address, and connects to nothing."""
    for url in (
        "http://127.0.0.1:7100",
        "http://[::1]:7100",
        "http://10.0.0.5",
        "http://100.64.0.5",
        "https://1.2.3.4",
    ):
        check_route(url, "MY_KEY")
    with pytest.raises(InputError, match=r"could read \$MY_KEY\. Use https"):
        check_route("HTTP://1.2.3.4:7100", "MY_KEY")
