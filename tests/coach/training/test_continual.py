import csv
import json
import shutil
from pathlib import Path

import pytest
from helpers import LIGHT, NETWORK_CRITIC, QUICK, read_metrics
from PIL import Image
from safetensors.torch import load_file
from torch.testing import assert_close

from coach.algorithms.offline import OfflineSFT
from coach.cli import main
from coach.commands.adapt import adapting_recipe
from coach.recipe.loading import dump_recipe, load_recipe
from coach.recipe.stages import stage_order, stage_recipe
from coach.storage.continual import final, forgetting, gains
from coach.training.launch import train_run
from rollout import InputError
from rollout.store import EpisodeStore

SMALL = ["continual.order=shop,music", "budget.iterations=2", "data.episodes=6", "eval.episodes=3"]
SMALL += ["algorithm={steps: 12, group: 2}"]


def test_the_measures_on_paper():
    matrix = [[0.1, 0.2, 0.3], [0.9, 0.1, 0.3], [0.7, 0.8, 0.2], [0.6, 0.9, 0.6]]
    assert forgetting(matrix) == pytest.approx(((0.6 - 0.9) + (0.9 - 0.8)) / 2)
    assert final(matrix) == pytest.approx(0.7) and gains(matrix) == pytest.approx([0.8, 0.7, 0.4])
    assert (forgetting(matrix[:3]), final(matrix[:3])) == pytest.approx((-0.2, 0.75))  # part of the way
    assert forgetting(matrix[:2]) is None


def test_a_stage_changes_the_recipe_and_knows_no_other(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "extends: phone\nalgorithm: {name: cgl}\nStages:\n  Tools: {data.train: t.csv, actor: {LR: 1e-5}}\n"
        "  Day-Trips:\n    data: {train: [a.csv], apps: 'Trip Advisor, maps'}\n"
    )
    recipe = load_recipe(tmp_path / "mine.yaml", ["stages.tools.actor.batch=3"])
    assert stage_order(recipe) == ["tools", "day_trips"]
    tools, trips = (stage_recipe(recipe, name, "start") for name in stage_order(recipe))
    assert (tools.actor.lr, tools.actor.batch, trips.actor) == (1e-5, 3, recipe.actor)
    assert (tools.data.train, trips.data.apps) == ([str(tmp_path / "t.csv")], ["Trip Advisor", "maps"])
    assert "t.csv" not in dump_recipe(trips)
    (tmp_path / "saved.yaml").write_text(dump_recipe(recipe))
    assert load_recipe(tmp_path / "saved.yaml") == recipe


def test_each_seed_shuffles_its_own_way():
    orders = [stage_order(load_recipe("phone-continual", ["continual.shuffle=true", f"seed={n}"])) for n in (1, 2, 1)]
    assert orders[0] == orders[2] != orders[1] and sorted(orders[0]) == sorted(orders[1])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("stages.shop.actor.lrr=1", 'override "stages.shop.actor.lrr=1": unknown key "actor.lrr". Did you mean "lr"'),
        ("stages.shop.actor.lr=fast", 'override "stages.shop.actor.lr=fast": '),
        ("stages.shop.model.name=tiny-phone", "model.name cannot change from stage to stage"),
        ("stages.shop.actor.tuning=lora", "actor.tuning cannot change"),
        ("stages.shop.actor=3", '"actor" is a section'),
        ("stages=[shop, chat]", '"stages" takes settings'),
        ("stages.shop={}", 'the stage "shop" is empty'),
        ("stages.a/b.tasks.train=shop.*", "cannot name a folder"),
        ("continual.order=shop,shoop", 'there is no stage "shoop"'),
        ("continual.order=shop,Shop", "listed twice"),
        ("eval.episodes=0", "every stage is tested after each"),
        ("split.regimes=app", "Remove the split, or the stages"),
        ("algorithm.name=collect", "trains no policy"),
        ("budget.device_steps=9", "stops by budget.iterations alone"),
    ],
)
def test_mistakes_are_named(override, message):
    with pytest.raises(InputError) as error:
        load_recipe("phone-continual", [override])
    assert message in str(error.value)


def test_the_last_stage_is_checked_before_the_first_trains(tmp_path, capsys):
    assert main(["train", "phone-continual", "stages.music.tasks.train=musik.*", "--out", str(tmp_path / "run")]) == 2
    assert "musik" in capsys.readouterr().err and not (tmp_path / "run").exists()


def staged(folder, *overrides, stop=lambda: False):
    return train_run(load_recipe("phone-continual", [*overrides[:1], *SMALL, *overrides[1:]]), folder, stop)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stages") / "cgl"
    staged(folder)
    return folder


@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_same_matrix_and_weights(unbroken, tmp_path):
    second = tmp_path / "first" / "stages" / "02-music"
    assert not staged(tmp_path / "first", stop=lambda: second.exists() and len(read_metrics(second)) > 1)["finished"]
    tmp_path = (tmp_path / "first").rename(tmp_path / "moved")
    second = tmp_path / "stages" / "02-music"
    assert len(json.loads((tmp_path / "continual.json").read_text())["tests"]) == 2
    assert staged(tmp_path)["finished"] and not list(tmp_path.rglob(".scratch"))
    assert (tmp_path / "continual.json").read_text() == (unbroken / "continual.json").read_text()
    last = "stages/02-music/checkpoints/000002/actor.safetensors"
    assert_close(load_file(tmp_path / last), load_file(unbroken / last), rtol=0, atol=0)
    ended, began = (
        f"stages/{name}/actor.safetensors" for name in ("01-shop/checkpoints/000002", "02-music/checkpoints/000002")
    )
    start, first = load_file(second / "model" / "model.safetensors"), load_file(tmp_path / ended)
    name = next(name for name in start if name.endswith("down_proj.weight"))
    assert start[name].equal(first[f"network.model.{name}"]) and not start[name].equal(
        load_file(tmp_path / began)[f"network.model.{name}"]
    )


@pytest.mark.parametrize(
    ("inside", "path", "apps"),
    [
        (".", ".", {"shop", "music"}),
        (".", "stages/01-shop", {"shop"}),
        ("stages", "02-music", {"shop", "music"}),
        ("stages/02-music", ".", {"shop", "music"}),
        ("stages/02-music/checkpoints/000002", "../000002", {"shop", "music"}),
    ],
)
def test_adapting_a_stage_counts_the_earlier_apps_as_old(unbroken, monkeypatch, inside, path, apps):
    monkeypatch.chdir(unbroken / inside)
    recipe = adapting_recipe(Path(path), "chat", "2", "phone-adapt", [])
    assert {template.partition(".")[0] for template in recipe.tasks.train} == apps
    assert (recipe.format.name, recipe.format.args) == ("compact", {})  # the run's, and not the recipe's


@pytest.mark.parametrize("replay", [0, 2])
def test_only_replay_reaches_an_earlier_stages_steps(tmp_path, monkeypatch, replay):
    seen, update = [], OfflineSFT.update

    def watched(algorithm, steps, iteration):
        seen.append([step.state for step in steps])
        return update(algorithm, steps, iteration)

    monkeypatch.setattr(OfflineSFT, "update", watched)
    staged(tmp_path, "algorithm.name=offline-sft", f"algorithm.replay={replay}", "budget.iterations=4")
    old = [state for states in seen[4:] for state in states if any(state in first for first in seen[:4])]
    assert len(old) == (4 * 3 if replay else 0) and len({state.instruction for state in old}) == replay


@pytest.mark.slow
def test_ssma_learns_stages_on_the_device(tmp_path, capsys):
    stages = "stages={chat.tasks.train: chat.mute_chat, radio.tasks.train: music.play_radio}"
    recipe = load_recipe(LIGHT, [*QUICK, NETWORK_CRITIC, stages, "eval={episodes: 2, every: 9}", "budget.iterations=1"])
    summary = train_run(recipe, tmp_path)
    assert (
        list(summary["measures"]) == ["success", "step_accuracy", "later_step_accuracy", "episode_accuracy"]
        and summary["device_steps"]
    )
    second = tmp_path / "stages" / "02-radio"
    assert {episode.task.template for episode in EpisodeStore(second / "episodes").read(1)} == {"music.play_radio"}
    carried, trained = (
        load_file(second / "model/critic/head.safetensors"),
        tmp_path / "stages/01-chat/checkpoints/000001",
    )
    assert carried["weight"].equal(load_file(trained / "critic.safetensors")["head.weight"])
    assert main(["view", str(tmp_path)]) == 2 and str(second) in capsys.readouterr().err


def test_compare_draws_the_matrix(unbroken, tmp_path, capsys):
    run = shutil.copytree(unbroken, tmp_path / "<b>" / "seed-0")
    record = json.loads((run / "continual.json").read_text())
    for row, values in zip(record["tests"], [[0.1, 0.2], [0.9, 0.3], [0.6, 0.8]], strict=True):
        for cell, value in zip(row, values, strict=True):
            cell["step_accuracy"] = value
    (run / "continual.json").write_text(json.dumps(record))
    files = [word for kind in ("html", "csv", "pdf") for word in (f"--{kind}", str(tmp_path / f"out.{kind}"))]
    assert main(["compare", str(run), *files]) == 0
    assert capsys.readouterr().out.splitlines()[3].split() == ["<b>", "15.0%", "70.0%", "-30.0", "+50.0"]
    page = (tmp_path / "out.html").read_text()
    assert 'class="learnt" style="--heat: 63.0%">90%' in page and "<b>" not in page
    rows = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert rows[5] == ["'<b>", "0", "step_accuracy", "2", "shop", "0.6"]
    (run / "continual.json").write_text(json.dumps(record | {"tests": [[{"success": "x"}, {}]]}))
    assert main(["compare", str(run)]) == 2
    assert "continual.json: cannot be read" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("stages.caht.actor.lr=1e-4", 'there is no stage "caht". Did you mean "chat"?'),
        (
            "stages.chat.tasks.train=caht.*",
            'Stage chat: tasks.train: the device has no template or split "caht.*". Did',
        ),
        (
            "stages.chat.data={train: TABLE, apps: tlak}",
            "Stage chat: data.apps: data.train has no episode of tlak. Did",
        ),
        ("stages.chat.data.train=TABLE", "Stage chat: data.train: has no episode to test on, at a share of 0.1."),
    ],
)
def test_a_mistake_in_a_later_stage_is_named_before_anything_is_written(tmp_path, capsys, override, message):
    Image.new("RGB", (96, 224)).save(tmp_path / "a.png")
    (table := tmp_path / "steps.csv").write_text("app,instruction,image,action\nTalk,Say hello,a.png,back")
    assert (
        main(["train", "phone-continual", override.replace("TABLE", str(table)), "--out", str(tmp_path / "run")]) == 2
    )
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()
