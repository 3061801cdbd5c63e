"""Runs the README and the docs from the built wheel, outside the checkout, at a small size."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import urllib3
from helpers import wait_for
from PIL import Image
from stand_ins import androidcontrol, forking
from stand_ins.adbd import free_port
from stand_ins.chat import verdict

from coach.cli import build_parsers
from coach.recipe.loading import load_recipe
from coach.studies.plan import plan_study
from coach.studies.studyfile import find_study
from prm.tables import read_table
from rollout.data import read_demonstrations
from rollout.devices.android.taskfile import read_tasks
from rollout.devices.browser import taskfile as web_taskfile
from rollout.worker.__main__ import build_parser

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("docs")]

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.S | re.M)
# These install or start outside software, or are this test itself.
OUTSIDE = re.compile(
    r"\(?(adb|apt-get|cd|deepspeed|docker|export|git|make (lint|test)|python3 -m venv|sed|sglang|umask)\b"
)
NEEDS_HARDWARE = re.compile(r"adb|android|miniwob|mobilegym|sglang")

SMALL = "budget.iterations=1 collection.episodes=2 eval.episodes=2 tasks.max_steps=3 actor.epochs=1"
TINY = "model.name=tiny-phone model.device=cpu format.name=compact format.args=null collection.max_tokens=12"
PHONE = "device=null tasks=null sglang=null cluster=null"
MORE = {  # for a command that trains, by a pattern in it
    "unseen|split|adapt": "split.train=1 split.validation=1 split.test=1 eval.tests=end",
    "train phone-unseen": f"{TINY} tasks.train=[shop.*,music.*] split.apps=music split.templates=shop.buy",
    "adapt": "algorithm.group=2",
    "continual": "continual.order=shop,chat data.episodes=2 algorithm.steps=4 algorithm.group=2",
    "control-cl": "algorithm.steps=2 algorithm.group=2 data.test=held.csv",
    r"[-=]collect\b": "collection.episodes=30",
    r"train \S+-prm\b": "algorithm.calibrate=false algorithm.episodes=4",
    "audit": "audit.screens=2 audit.rollouts=1",
    "ranks=2|torchrun": "eval.episodes=11",
    "iterations=2 eval": "budget.iterations=2 eval.episodes=11",
}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An environment in which the four packages come from the wheel."""
    folder = tmp_path_factory.mktemp("wheel")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run(
        [*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", folder, ROOT, ROOT / "worker"], check=True
    )
    for name, target in (("android_coach-*.whl", "site"), ("android_coach_worker-*.whl", "worker")):
        subprocess.run([*pip, "install", "--no-deps", "--target", folder / target, *folder.glob(name)], check=True)
    assert (folder / "worker" / "rollout" / "worker" / "server.py").is_file()
    env = os.environ | {"PYTHONPATH": str(folder / "site"), "XDG_CACHE_HOME": str(folder / "cache")}
    env["PATH"] = os.pathsep.join([str(folder / "site" / "bin"), os.path.dirname(sys.executable), env["PATH"]])
    env["HF_HUB_OFFLINE"] = "1"
    with pytest.MonkeyPatch.context() as patch:  # for the process that the commands are forked from
        for name in ("PYTHONPATH", "HF_HUB_OFFLINE"):
            patch.setenv(name, env[name])
        patch.chdir(folder)
        (folder / "where.py").write_text("import coach.training.launch\nprint(coach.training.launch.__file__)")
        assert forking.run(["where.py"], folder, folder / "log", env)[1].startswith(str(folder / "site"))
    assert subprocess.run(["coach", "--help"], env=env, cwd=folder, capture_output=True).returncode == 0
    return env


@pytest.fixture(scope="module")
def demo(installed, tmp_path_factory):
    reader = Reader(tmp_path_factory.mktemp("demo"), installed, None)
    reader.shell("make demo")
    return reader.folder / "runs" / "demo"


class Reader(ExitStack):
    """Follows one page in a folder of its own."""

    def __init__(self, folder, env, chat):
        super().__init__()
        self.folder, self.env, self.chat, self.port = folder, env, chat, str(free_port())
        for name in ("recipes", "examples"):
            shutil.copytree(ROOT / name, folder / name)

    def follow(self, kind, text):
        if named := re.match(r"# ([\w.-]+)\n", text):
            (self.folder / named[1]).write_text(text)
        if kind == "sh":
            for line in filter(None, text.replace("\\\n", " ").splitlines()):
                self.shell(line)
        elif kind == "python":
            (self.folder / "block.py").write_text(text)
            if before := re.search("# after: (.*)", text):
                self.shell(before[1])
            self.python(["block.py"])
        elif kind == "yaml":
            self.yaml(text.replace("base_url: …, model: …", "base_url: http://127.0.0.1:8080/v1, model: NAME"))
        elif kind == "csv":
            self.csv(text)
        else:
            assert kind == "text", f"nothing runs a block of {kind}"

    def yaml(self, text):
        (path := self.folder / "block.yaml").write_text(text)
        if "instruction:" in text:
            assert (web_taskfile.read_tasks if "sites:" in text else read_tasks)(path).tasks
        elif "arms:" in text:
            assert plan_study(path, [], self.folder / "planned").trials
        else:
            assert load_recipe(path)

    def csv(self, text):
        for name in re.findall(r"[\w/-]+\.png", text):
            (self.folder / name).parent.mkdir(exist_ok=True)
            Image.new("RGB", (1080, 2400)).save(self.folder / name)
        for name in ("steps.csv", "held.csv"):
            (self.folder / name).write_text(text)
        assert list((read_table if "label" in text else read_demonstrations)(self.folder / "steps.csv"))

    def shell(self, line):
        words = shlex.split(line, comments=True)
        if OUTSIDE.match(line):
            return
        if words[0] == "make":
            shown = subprocess.check_output(["make", "-n", "-o", ".venv/installed", words[1]], cwd=ROOT, text=True)
            self.shell(next(each for each in shown.splitlines() if "python" in each).removeprefix(".venv/bin/"))
        elif words[:2] == ["pip", "install"]:
            extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
            assert words[2] in (".", "./worker", *(f".[{extra}]" for extra in extras))
        elif words[1].startswith("benchmarks/"):  # each takes minutes, and docs/results.md has their figures
            assert (ROOT / words[1]).is_file()
        elif words[0] == "tensorboard":
            server = self.enter_context(subprocess.Popen([*words, "--port", self.port], cwd=self.folder, env=self.env))
            self.callback(server.kill)
            wait_for(lambda: "eval/success" in fetch(f"http://127.0.0.1:{self.port}/data/plugin/scalars/tags"))
        elif words[0] == "torchrun":
            command = [words[0], "--master-port", self.port, *words[1:-1], f"{words[-1]}-torchrun", *SMALL.split()]
            subprocess.run(command, cwd=self.folder, env=self.env, check=True, timeout=300)
        elif words[:3] == ["python", "-m", "rollout.worker"]:
            self.worker([word.replace("7100", self.port) for word in words[1:] if word != "&"])
        else:
            self.coach(line, words)

    def worker(self, words):
        if build_parser().parse_intermixed_args(words[2:]).device == "phone":
            self.serve(words, keep=True)

    def coach(self, line, words):
        check_as_written(words, self.folder)
        name, more = words[2].removeprefix("coach."), ""
        words = [word.replace("7100", self.port).replace("=URL", f"={self.chat and self.chat.url}") for word in words]
        words = [word.replace("000015", "000001") for word in words]
        words = [each for word in words for each in self.expand(word)]
        if name in ("train", "adapt"):
            more = " ".join([SMALL, *(extra for pattern, extra in MORE.items() if re.search(pattern, " ".join(words)))])
        elif name in ("evaluate", "transfer"):
            more = "eval.episodes=2 tasks.max_steps=3"
        elif name == "study":
            more = f"{SMALL} eval.tests=none seeds=1"
        if NEEDS_HARDWARE.search(" ".join(words)) and name != "export":
            words, more = self.on_the_phone(name, words, more)
        if name == "record" or (name == "view" and "--html" not in words):
            self.serve(words[1:])
        else:
            self.python([*words[1:], *more.split()])

    def on_the_phone(self, name, words, more):
        """The same command, with the tiny model and the built-in phone in the place of what it names."""
        gone = re.compile(r"(device|sglang|cluster|tasks)\.|--machine|^\d$")
        words = [word.replace("/shared/", "") for word in words if not gone.match(word)]
        if name == "label":
            return words, TINY if "--using" in words else ""
        if name == "check_prm":
            return words, "--split all"
        if "--to" in words:
            return [*words[: words.index("--to") + 1], "phone"], f"{more} device.args.popups=0.1"
        if words[3].startswith("runs/"):
            return words, more
        tiny = TINY.partition(" ")[2] if any(word.startswith("model.name=runs/") for word in words) else TINY
        return words, f"{PHONE} {tiny} {more}"

    def expand(self, word):
        return [str(path) for path in self.folder.glob(word)] if word.startswith("shards/") else [word]

    def serve(self, arguments, keep=False):
        server = forking.start(arguments, self.folder, log := self.folder / "served.log", self.env)
        self.callback(server.join)
        self.callback(server.terminate)
        wait_for(lambda: "http://" in log.read_text() or not server.is_alive())
        address = re.search(r"Serving .* at (\S+)", log.read_text())
        assert address and (keep or "<html" in fetch(address[1])), log.read_text()

    def python(self, arguments):
        status, said = forking.run(arguments, self.folder, self.folder / "log", self.env)
        assert status == 0 and "Traceback" not in said, f"python {shlex.join(arguments)}\n{said[-3000:]}"


def fetch(url):
    with suppress(urllib3.exceptions.HTTPError):
        return urllib3.request("GET", url, retries=False).data.decode()
    return ""


def check_as_written(words, folder):
    """Its flags exist and, unless it needs a file of the reader's own, its recipe or study loads."""
    assert words[:2] == ["python", "-m"], f"nothing runs {words}"
    given = build_parsers()[1][words[2].removeprefix("coach.")].parse_intermixed_args(words[3:])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        if words[2] in ("coach.train", "coach.check") and "RUN" not in given.recipe and given.recipe != "RECIPE":
            assert load_recipe(given.recipe, given.overrides)
        elif words[2] == "coach.study":
            assert plan_study(find_study(given.study), given.overrides, Path("planned"), given.arms).trials


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text()) and page.stem != "own-app"],
    ids=lambda page: page.stem,
)
def test_a_page_works_as_written(page, installed, demo, chat, tmp_path):
    """test_record.py follows own-app.md, which needs a person."""
    for name in ("demo", *{"commands": ["androidworld"]}.get(page.stem, ())):  # what other pages have made
        shutil.copytree(demo, tmp_path / "runs" / name)
    (tmp_path / "shards").mkdir()
    androidcontrol.write_tfrecord(tmp_path / "shards" / "android_control-00000", range(3))
    chat.answer = lambda request: verdict("success" if len(chat.requests) % 2 else "fail")
    with Reader(tmp_path, installed | {"COACH_JUDGE_CACHE": str(tmp_path / "judges")}, chat) as reader:
        for kind, text in BLOCK.findall(page.read_text()):
            reader.follow(kind, text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_commands_in_the_prose_parse_and_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text())
    for command in re.findall(r"`(python -m coach\.\w+ [^`]+)`", prose):
        check_as_written(shlex.split(command), ROOT)
    for script in re.findall(r"(?:`python benchmarks/|^\| `)(\w+\.py)[ `]", prose, re.M):
        assert (ROOT / "benchmarks" / script).is_file()
    for study in re.findall(r"study `([\w-]+)`", prose):
        assert find_study(study)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ \[?([^]\n]*)", BLOCK.sub("", target.read_text()), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], (
                path,
                anchor,
            )


def test_the_code_names_only_pages_that_exist():
    folders = ("benchmarks", "coach", "examples", "prm", "recipes", "rollout")
    files = [file for name in folders for kind in ("*.py", "*.yaml") for file in (ROOT / name).rglob(kind)]
    named = {page for file in files for page in re.findall(r"docs/([\w-]+\.md)", file.read_text())}
    assert named and named <= {page.name for page in PAGES}


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", PAGES[0].read_text()))
    assert linked == {page.name for page in PAGES[1:]}
