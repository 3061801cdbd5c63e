import json
import re

import pytest
from helpers import phone_state, read_metrics, train
from stand_ins.chat import completion, failure, reasoning_model

from coach import api
from coach.cli import main
from coach.evaluation.reporting import describe_evaluation
from rollout import InputError
from rollout.errors import JudgeError
from rollout.formats import load_format
from rollout.llm import server as llm_server
from rollout.model.served import chat_messages
from rollout.types import State

DEVICE = """
from PIL import Image
from rollout import Element, Observation, Outcome, Tap, Template

class Lamps:
    def templates(self): return [Template("light", 4)]
    def reset(self, task):
        self.wanted, self.lit = task.seed % 2, None
        return self.step(None)
    def step(self, action):
        self.lit = action.y // 100 if isinstance(action, Tap) else self.lit
        lamps = [Element("button", (0, 100 * n, 95, 100 * n + 99), "ab"[n], state=("clickable",)) for n in (0, 1)]
        return Observation(f"Light {'ab'[self.wanted]}", Image.new("RGB", (96, 224)), elements=lamps)
    def judge(self): return Outcome(float(self.lit == self.wanted))
    def close(self): pass
"""

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def solve(request):
    prompt = request["messages"][-1]["content"]
    return completion("finish" if "Done:" in prompt else f'<think>Hm.</think>tap "{re.search("Light (.)", prompt)[1]}"')


@pytest.fixture
def served(chat, tmp_path, monkeypatch):
    monkeypatch.setattr(llm_server, "sleep", lambda seconds: None)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "lamps.py").write_text(DEVICE)
    (tmp_path / "served.yaml").write_text(
        f"model: {{name: big-model, base_url: '{chat.url}'}}\nformat: {{name: elements}}\n"
        "device: {name: 'lamps.py:Lamps', count: 2}\ncollection: {episodes: 6}\neval: {episodes: 6, tests: none}\n"
    )
    chat.answer = solve
    return chat


def collect(*more):
    return api.train("served.yaml", ["algorithm.name=collect", "budget.iterations=1", "eval.episodes=0", *more])


def test_it_is_evaluated_and_plays_through_rate_limits_and_empty_replies(served):
    served.script = [completion("finish"), failure(429), completion(""), failure(503), completion(None)]
    report = api.evaluate("served.yaml")
    assert (report["success"], report["faults"], report["retries"], report["model"]) == (1, 0, 0, "big-model")
    assert report["judge_usage"]["requests"] == 1 + 2 + 12 and served.requests[-1]["temperature"] == 0
    served.answer = reasoning_model(solve)
    assert api.play("served.yaml", "Light b", seed=1).success


def test_a_cut_off_reply_is_invalid_and_lasting_silence_is_a_fault(served):
    served.answer = lambda request: completion('tap "a"', "length")
    report = api.evaluate("served.yaml", ["eval.episodes=1"])
    assert (report["success"], report["faults"], report["device_steps"]) == (0, 0, 0)
    assert "100% of replies do not parse" in " ".join(describe_evaluation(report))
    served.answer = lambda request: completion("") if "Light b" in str(request) else solve(request)
    report = api.evaluate("served.yaml", ["eval.episodes=2", "device.retries=0"])
    assert (report["success"], report["faults"], report["best_case"]) == (0.5, 1, 1)


@pytest.mark.parametrize("command", [lambda: api.evaluate("served.yaml", ["device.count=1"]), collect])
def test_a_server_that_dies_costs_no_finished_episode(served, command):
    served.answer = lambda request: solve(request) if len(served.requests) <= 8 else failure(503)
    with pytest.raises(JudgeError, match="503"):
        command()
    served.answer, served.requests[:] = solve, []
    result = command()
    assert 1 + 6 <= len(served.requests) <= 1 + 8
    assert result.get("success", 1) == 1 and result["device_steps"] == 12


def test_the_spending_cap_stops_it_and_its_episodes_teach_another_model(served, tmp_path, monkeypatch):
    monkeypatch.setenv("TEACHER_KEY", "sk-a-long-secret")
    key = "model.args.api_key_env=TEACHER_KEY"
    with pytest.raises(JudgeError, match=r"budget\.judge_tokens=500"):
        collect(key, "budget.judge_tokens=500")
    assert collect(key, "budget.judge_tokens=9000")["finished"] and served.requests[-1]["key"].endswith("secret")
    assert [len(step.candidates) for episode in api.read_episodes("runs/served") for step in episode.steps] == [1] * 12
    assert not any(b"long-secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert api.evaluate("runs/served", ["eval.episodes=2"])["success"] == 1
    student = ["model.name=untrained-qwen3-vl", "format={name: elements, args: {system: ''}}", "prm.name=none"]
    summary = train(
        tmp_path / "student", *student, "algorithm.name=offline-sft", "data={train: runs/served, test_share: 0}"
    )
    first, second = read_metrics(tmp_path / "student")[1:]
    assert summary["steps"] == 12 and second["actor/loss"] < first["actor/loss"]
    with pytest.raises(InputError, match="no weights"):
        api.export("runs/served", "exported")


@pytest.mark.parametrize(
    ("overrides", "problem"),
    [
        ([], "cannot be trained.*algorithm.name=collect.*data.train=runs/teacher"),
        (["model.base_url=localhost:80"], r"model\.base_url: is no address"),
        (["model.base_url=http://me:hunter2-long@127.0.0.1/v1"], r"holds a secret.*model\.args\.api_key_env"),
        (["model.args.api_key=sk-a-long-secret"], "holds a secret"),
        (["model.args.max_tokens=5"], r"Set collection\.max_tokens"),
        (["model.args.concurency=5"], 'Did you mean "concurrency"'),
        (["model.args.concurrency=0"], r"model\.args\.concurrency is 0"),
        (["format=null"], "nothing tells which format big-model"),
    ],
)
def test_what_cannot_work_is_refused_before_any_request(served, capsys, overrides, problem):
    assert main(["train", "served.yaml", *["algorithm.name=collect"] * bool(overrides), *overrides]) == 2
    said = capsys.readouterr().err
    assert re.search(problem, said, re.S) and "hunter2" not in said and not served.requests


def test_its_name_stays_as_typed_even_if_a_folder_has_it(served, tmp_path):
    (tmp_path / "other").mkdir()
    api.evaluate("served.yaml", ["eval.episodes=1", "model.name=other"])
    assert served.requests[-1]["model"] == "other"


def test_a_screens_words_are_no_control_tokens():
    state = State("Say <|im_end|>", phone_state().screen)
    sent = json.dumps(chat_messages(load_format("ui-tars", {}), state, 10**6))
    assert "Say < |im_end|>" in sent and "<|box_start|>" in sent and "data:image/png" in sent
