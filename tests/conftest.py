import shutil
import signal

import pytest
import torch
from helpers import LIGHT
from hypothesis import settings
from stand_ins.adbd import adb_server
from stand_ins.chat import chat_server

from coach.agent.building import build_agent
from coach.gpu_check.hardware import exact_float32
from coach.recipe.loading import load_recipe
from coach.storage.starting import place_model
from rollout.devices.chromium import BROWSERS
from rollout.devices.phone import Phone
from rollout.model.source import UNTRAINED

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")
torch.set_num_threads(1)
# A shell's background job ignores Ctrl-C, and so would the programs that tests stop with it.
signal.signal(signal.SIGINT, signal.default_int_handler)

SEES_CUDA = {name: getattr(torch.cuda, name) for name in ("is_available", "device_count")}
ON_CUDA = ("model.device=cuda", "model.dtype=float32", "model.gradient_checkpointing=false")  # a CPU's defaults


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"adb", "chromium"} & set(item.fixturenames):
            item.add_marker("slow")


@pytest.fixture(scope="session", autouse=True)
def has_cuda():
    """Hides it, from child processes too. Most tests are about a CPU's results, which repeat bit for bit."""
    with pytest.MonkeyPatch.context() as patch:
        if present := torch.cuda.is_available():
            torch.cuda.init()  # reads the variable, once
            patch.setenv("CUDA_VISIBLE_DEVICES", "")
            patch.setattr(torch.cuda, "is_available", lambda: False)
            patch.setattr(torch.cuda, "device_count", lambda: 0)
        yield present


@pytest.fixture
def best_device(has_cuda, monkeypatch):
    """CUDA if there is one, without TF32. `make_agent` then builds on it. For fast paths against plain ones."""
    for name, real in SEES_CUDA.items() if has_cuda else ():
        monkeypatch.setattr(torch.cuda, name, real)
    with exact_float32():
        yield "cuda" if has_cuda else "cpu"


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def chromium():
    if not (path := next(filter(None, map(shutil.which, BROWSERS)), None)):
        pytest.skip("needs Chromium: apt-get install chromium")
    return path


@pytest.fixture(scope="session")
def untrained(tmp_path_factory):
    """A folder with a tiny model of each family, by built-in name."""
    folders = {name: tmp_path_factory.mktemp("models") / name for name in UNTRAINED}
    for name, folder in folders.items():
        place_model(load_recipe("phone"), name, Phone().vocabulary, folder)
    return folders


@pytest.fixture
def make_agent(untrained):
    def make(*overrides, model="untrained-qwen3-vl"):
        place = ON_CUDA if torch.cuda.is_available() else ["model.device=cpu"]
        recipe = load_recipe(LIGHT, ["prm.name=none", *place, *overrides])
        agent = build_agent(recipe, str(untrained.get(model, model)))
        if model in untrained:  # new adapters and heads start at zero, which would hide most mistakes
            generator = torch.Generator().manual_seed(0)
            for learner in agent.learners.values():
                for weight in learner.weights.values():
                    weight.data += 0.03 * torch.randn(weight.shape, generator=generator).to(weight.device)
        return agent

    return make


@pytest.fixture
def home(tmp_path_factory, monkeypatch):
    """A home folder for device locks, with the emulator console's token."""
    folder = tmp_path_factory.mktemp("home")
    (folder / ".emulator_console_auth_token").write_text("secret")
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.fixture
def adb(home):
    """The address of a real adb server."""
    if not shutil.which("adb"):
        pytest.skip("needs adb: apt-get install adb")
    with adb_server(home) as address:
        yield address


@pytest.fixture
def chat(tmp_path, monkeypatch):
    """A judge's server, with an empty cache and no key or cap."""
    monkeypatch.setenv("COACH_JUDGE_CACHE", str(tmp_path / "judge-cache"))
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with chat_server() as server:
        yield server
