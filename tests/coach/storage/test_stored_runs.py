"""More of what 0.1.0 wrote, in /home/user/project and with a smaller model in the place of the built-in one.

Each figure here is one that 0.1.0 gave, when it wrote the sample or when it resumed a copy.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch
from helpers import NETWORK_CRITIC, ROOT
from peft import PeftModel
from transformers import AutoModelForImageTextToText, AutoProcessor

from coach import api
from coach.cli import main
from coach.storage.runs import Run
from rollout import Intent, Tap
from rollout.types import Group, steps_of

# Of the first reply in the asynchronous run, under the adapter that was exported from it.
EXPORTED_LOG_PROBS = [-0.002555, -0.011963, -1.185321, -1.454396, -0.001182]


@pytest.fixture
def moved(tmp_path, monkeypatch):
    """Copies samples to the working folder."""
    monkeypatch.chdir(tmp_path)

    def copy(*names):
        for name in names:
            shutil.copytree(ROOT / "tests" / "stored" / "v1" / name, tmp_path / name)

    return copy


@pytest.fixture
def compared(capsys):
    """The comparison's record of one run."""

    def compare(run):
        capsys.readouterr()
        assert main(["compare", run, "--json"]) == 0
        return json.loads(capsys.readouterr().out)["arms"][0]["runs"][0]

    return compare


def column(run, name):
    return [row.get(name) for row in api.read_metrics(run)]


def assert_last_row(run, expected):
    row = api.read_metrics(run)[-1]
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-2)


def evaluated(run):
    report = api.evaluate(run)
    return report["success"], report["episodes"], report["mean_steps"]


def test_a_stopped_asynchronous_run_opens_without_its_later_episodes(moved, compared):
    moved("async")
    assert column("async", "device_steps") == [0, 4] and compared("async")["device_steps"] == 4
    assert [episode.task.seed for episode in api.read_episodes("async")] == [1730335814, 773699453, 1046208669]
    assert evaluated("async") == (0, 2, 2)
    assert sorted(Run(Path("async")).episodes.kept(2)) == [0, 2]


def test_an_asynchronous_run_plays_only_the_episode_that_was_under_way(moved):
    moved("async")
    store, before = Run(Path("async")).episodes, api.read_metrics("async")
    kept = store.kept(2)
    assert api.train("async/recipe.yaml", out="async")["finished"]
    first, played, last = store.read(2)
    assert [first, last] == kept[0] + kept[2] and played.task.seed == 797832968
    assert [episode.steps[0].chosen.policy_version for episode in (first, played, last)] == [0, 1, 0]
    assert api.read_metrics("async")[:-1] == before and not store.kept(2)
    assert_last_row("async", {"iteration": 2, "device_steps": 10, "device_resets": 6, "train/staleness": 1})
    assert_last_row("async", {"method/changed": 1})


def test_a_planners_run_opens_with_its_steps_and_where_they_landed(moved, compared):
    moved("planner")
    assert [(step.chosen.action, step.chosen.grounded) for step in steps_of(list(api.read_episodes("planner")))] == [
        (Intent("tap", "shop"), Tap(80, 113)),
        (Intent("tap", "pens"), Tap(16, 79)),
        (None, None),
        (Intent("tap", "shop"), Tap(16, 48)),
    ]
    assert column("planner", "train/invalid_rate") == [None, 0.25] and compared("planner")["device_steps"] == 3
    assert evaluated("planner") == (0, 2, 2)
    assert main(["view", "planner", "--html", "page.html"]) == 0


def test_a_planners_run_resumes_with_its_grounder(moved):
    moved("planner")
    before = api.read_metrics("planner")
    assert api.train("planner/recipe.yaml", ["budget.iterations=2"], out="planner")["finished"]
    assert api.read_metrics("planner")[:-1] == before
    steps = steps_of(Run(Path("planner")).episodes.read(2))
    assert [step.chosen.grounded for step in steps] == [None, Tap(80, 48), Tap(80, 144), Tap(16, 79)]
    assert_last_row("planner", {"iteration": 2, "device_steps": 6, "method/changed": 1})


def test_a_run_with_plug_ins_is_read_without_them(moved, compared):
    moved("plugins/run")
    run = "plugins/run"
    assert [episode.success for episode in api.read_episodes(run)] == [True, True, False, True] + [False] * 4
    assert column(run, "train/success") == [None, 0.75, 0] and column(run, "algorithm/calls") == [None, 1, 2]
    assert column(run, "eval/success") == pytest.approx([0, 4 / 6, 4 / 6]) and compared(run)["device_steps"] == 5


def test_a_run_with_plug_ins_is_evaluated_in_a_moved_project(moved):
    moved("plugins")
    assert evaluated("plugins/run") == pytest.approx((4 / 6, 6, 8 / 6))


@pytest.mark.parametrize("recipe", ["run/recipe.yaml", "lamp.yaml"])
def test_a_run_with_plug_ins_resumes_in_a_moved_project_with_its_memory(moved, monkeypatch, recipe):
    moved("plugins")
    monkeypatch.chdir("plugins")
    before = api.read_metrics("run")
    assert api.train(recipe, ["budget.iterations=3"], out="run")["finished"]
    assert api.read_metrics("run")[:-1] == before
    assert_last_row("run", {"iteration": 3, "device_steps": 9, "train/success": 0.75, "prm/executed": 0.356})
    assert_last_row("run", {"algorithm/calls": 3, "algorithm/solved": 6, "actor/loss": 0.1004})


def test_unfinished_stages_open_as_far_as_they_got(moved, compared):
    moved("unfinished")
    record = compared("unfinished")
    assert (record["stages"], record["learnt"]) == (["cart", "buy", "chat"], 1)
    assert record["measures"]["success"]["matrix"] == [[0, 0, 0]] * 2
    assert column("unfinished/stages/02-buy", "device_steps") == [0, 3]
    assert [episode.task.template for episode in api.read_episodes("unfinished/stages/02-buy")] == ["shop.buy"] * 2
    assert evaluated("unfinished") == (0, 1, 2)


def test_unfinished_stages_go_on_from_the_middle_of_one(moved, compared):
    moved("unfinished")
    Path("unfinished/checkpoints").mkdir()  # 0.1.0 left it empty, so git does not keep it
    cart, buy, chat = (f"unfinished/stages/{name}" for name in ("01-cart", "02-buy", "03-chat"))
    before = api.read_metrics(cart), api.read_metrics(buy)
    summary = api.train("unfinished/recipe.yaml", out="unfinished")
    assert (summary["finished"], summary["iteration"], summary["device_steps"]) == (True, 4, 15)
    assert (api.read_metrics(cart), api.read_metrics(buy)[:-1]) == before
    assert_last_row(buy, {"iteration": 2, "device_steps": 7, "method/changed": 1})
    assert_last_row(chat, {"iteration": 1, "device_steps": 4})
    assert "method/changed" not in api.read_metrics(chat)[-1]
    record = compared("unfinished")
    assert record["learnt"] == 3 and record["measures"]["success"]["matrix"] == [[0, 0, 0]] * 4


@torch.no_grad()
def test_an_exported_adapter_loads_as_a_model_with_its_critic(moved, make_agent):
    moved("adapter", "async")
    agent, step = make_agent(NETWORK_CRITIC, model="adapter"), next(api.read_episodes("async")).steps[0]
    scores = agent.policy(agent.backbone.prompts([step.state]), [[step.chosen.tokens]])
    assert scores.log_probs[scores.mask].tolist() == pytest.approx(EXPORTED_LOG_PROBS, abs=1e-4)
    (q,) = agent.scorers["critic"].score([Group(step.state, step.candidates)])
    assert q.tolist() == pytest.approx([-0.0386, -0.0381, -0.0381], abs=2e-4)


@torch.no_grad()
def test_an_exported_adapter_loads_in_peft(moved):
    moved("adapter", "async")
    step = next(api.read_episodes("async")).steps[0]
    model = PeftModel.from_pretrained(AutoModelForImageTextToText.from_pretrained("adapter/base"), "adapter")
    processor, reply = AutoProcessor.from_pretrained("adapter"), step.chosen.tokens
    parts = [{"type": "image"}, {"type": "text", "text": f"{step.state.instruction} step 1"}]
    prompt = processor.apply_chat_template([{"role": "user", "content": parts}], add_generation_prompt=True)
    text = prompt + processor.tokenizer.decode(reply)
    logits = model(**processor(text=[text], images=[step.state.screenshot], return_tensors="pt")).logits
    log_probs = logits[0, -len(reply) - 1 : -1].log_softmax(dim=1)[range(len(reply)), reply]
    assert log_probs.tolist() == pytest.approx(EXPORTED_LOG_PROBS, abs=1e-4)


def test_a_new_run_trains_on_from_an_exported_adapter(moved):
    moved("adapter", "async")
    api.train("async/recipe.yaml", ["model.name=adapter", "budget.iterations=1"], out="next")
    reply = next(api.read_episodes("next")).steps[0].chosen
    assert reply.text == "shop tap x83 y50" and reply.log_probs == pytest.approx(EXPORTED_LOG_PROBS, abs=1e-4)
    assert column("next", "iteration") == [0, 1]
