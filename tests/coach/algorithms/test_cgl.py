import json
import math

import pyarrow
import pytest
import torch
from helpers import ROOT, read_metrics
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pyarrow import parquet
from stand_ins.androidcontrol import continual_rows, png
from stand_ins.steps import CGL, guided_update, lessons
from torch.testing import assert_close

from coach.agent.building import build_agent
from coach.algorithms.base import build_algorithm
from coach.algorithms.cgl import conflict, guidance_weight
from coach.algorithms.offline import needs_guidance
from coach.cli import main
from coach.config.tasks import DataConfig
from coach.datasets.demonstrations import Files
from coach.datasets.holding import hold_out_episodes
from coach.recipe.loading import load_recipe
from rollout import Back, Finish, InputError, LongPress, OpenApp, Tap, Task, Type
from rollout.actions import scroll
from rollout.data import read_demonstrations
from rollout.data.matching import step_reward
from rollout.devices.phone import Phone
from rollout.seeds import chance

SAMPLES = ROOT.parent / "shared" / "samples"
SIZE = (100, 200)


def test_routing_picks_the_steps_on_which_no_sample_earned_both_points():
    rewards = torch.tensor([[0.0, 2.0, 0.0], [1.0, 1.0, 1.0], [0.0, 0.0, 0.0], [2.0, 2.0, 2.0]])
    assert needs_guidance(rewards, 2).tolist() == [False, True, True, False]


def test_lambda_rises_over_five_updates_and_then_follows_the_entropy():
    assert [guidance_weight(update, 0.0, 5, 0.5, 20) for update in range(1, 6)] == [0.2, 0.4, 0.6, 0.8, 1]
    later = [guidance_weight(6, entropy, 5, 0.5, 20) for entropy in (99, 0.5, 0.45, 0.25, 0)]
    assert later == pytest.approx([1, 1, 1 / math.e, math.exp(-5), math.exp(-10)])


@pytest.mark.parametrize("scale", [0.02, 0.5, 3])
def test_by_default_lambda_follows_the_entropy_as_a_share_of_the_warm_ups(scale):
    recipe = load_recipe("phone", [*CGL, "algorithm.warmup=2"])
    algorithm = build_algorithm(recipe, None)
    assert [algorithm.weigh(1, 1.5 * scale), algorithm.weigh(2, math.nan), algorithm.weigh(2, scale / 2)] == [0.5, 1, 1]
    resumed = build_algorithm(recipe, None, None, None, None, json.loads(json.dumps(algorithm.memory)))
    later = [resumed.weigh(3, share * scale) for share in (2, 1, 0.9, 0.5)]
    assert later == pytest.approx([1, 1, 1 / math.e, math.exp(-5)])


def test_surgery_removes_the_opposing_part_and_nothing_else():
    def parts(*numbers):
        return [torch.tensor([float(number)]) for number in numbers]

    assert conflict(parts(-3, 1), parts(1, 1)) == -1  # (-3, 1) + (1, 1) = (-2, 2), at right angles to (1, 1)
    assert conflict(parts(-1, 5), parts(2, 0)) == -0.5  # (-1, 5) + (1, 0) = (0, 5)
    assert conflict(parts(3, -1), parts(1, 1)) == conflict(parts(3, -1), parts(0, 0)) == 0


@given(st.integers(0, 1000))
def test_after_surgery_the_guidance_never_opposes(seed):
    guidance, anchor = torch.randn(2, 6, generator=torch.Generator().manual_seed(seed))
    after = guidance - conflict(guidance.split(4), anchor.split(4)) * anchor
    assert float(after @ anchor) == pytest.approx(max(0, float(guidance @ anchor)), abs=1e-5)
    assert after.norm() <= guidance.norm()


@pytest.mark.parametrize(
    ("overrides", "weight"),
    [
        ([], 0.2),
        (["algorithm.surgery_scope=tensor"], 0.2),
        (["algorithm.surgery=false"], 0.2),
        (["algorithm.entropy_weight=false"], 1),
        (["algorithm={warmup: 0, full_entropy: 9, entropy_slope: 0.1}"], None),
    ],
)
def test_the_update_under_accumulation_is_the_formula_on_the_whole_batch(overrides, weight):
    recipe = load_recipe("phone", [*CGL, *overrides])
    agent, options = build_agent(recipe, "tiny-phone"), recipe.algorithm
    algorithm, weights = build_algorithm(recipe, agent), list(agent.learners["actor"].weights.values())
    batch = lessons(agent, recipe)
    guided = [lesson.example for lesson in batch if lesson.all_wrong]
    loss, sums = algorithm.grpo_loss(batch)
    rl = torch.autograd.grad(loss / len(batch), weights)
    sft = torch.autograd.grad(algorithm.sft_loss(guided)[0] / len(guided), weights)
    tokens = sum(len(reply.tokens) / 2 for lesson in batch for reply in lesson.replies)
    weight = weight or math.exp(0.1 * (sums["entropy"] / tokens - 9))

    def mix(a, b):
        return a + weight * (b - options.surgery * min(0, a @ b) / (a @ a + 1e-30) * a)

    rl, sft = ([part.flatten() for part in whole] for whole in (rl, sft))
    assert torch.cat(rl) @ torch.cat(sft) < 0 and 0 < len(guided) < len(batch)
    by_tensor = options.surgery_scope == "tensor"
    expected = torch.cat(list(map(mix, rl, sft))) if by_tensor else mix(torch.cat(rl), torch.cat(sft))
    algorithm.guide(batch)
    assert_close(torch.cat([each.grad.flatten() for each in weights]), expected, atol=1e-4, rtol=1e-3)


def test_routing_has_a_switch():
    on, off = (guided_update([f"algorithm.routing={value}"], sampled=True) for value in ("true", "false"))
    assert (
        0 < on["actor/guided"] == pytest.approx(on["train/all_wrong"]) and on["actor/guided"] < off["actor/guided"] == 1
    )


@pytest.mark.parametrize(
    ("action", "shown", "box", "reward"),
    [
        (Tap(60, 10), Tap(10, 10), (0, 0, 60, 20), 2),
        (Tap(10, 21), Tap(10, 10), (0, 0, 60, 20), 1),
        (Tap(10, 21), Tap(10, 10), None, 2),
        (Tap(25, 10), Tap(10, 10), None, 1),
        (LongPress(10, 10), Tap(10, 10), None, 0),
        (scroll("up", *SIZE), scroll("down", *SIZE), None, 1),
        (Type("Oat milk"), Type("milk"), None, 2),
        (Back(), Back(), None, 2),
        (None, Back(), None, 0),
    ],
)
def test_a_point_for_the_type_and_one_for_the_argument(action, shown, box, reward):
    assert step_reward(action, shown, SIZE, box) == reward


@pytest.mark.parametrize("size", [(96, 224), (100, 333)])
def test_the_phones_boxes_are_exactly_where_a_touch_does_the_same(size):
    def after(action):
        twin = phone.clone()
        twin.step(action)
        return twin.snapshot()

    phone = Phone(*size)
    phone.reset(Task("shop.add_to_cart", 1))
    while not isinstance((move := phone.lesson().moves[0]).action, Finish):
        if move.box:
            left, top, right, bottom = move.box
            assert after(Tap(left, top)) == after(Tap(right, bottom)) == after(move.action)
            assert after(move.action) not in (after(Tap(left, top - 1)), after(Tap(right + 1, bottom)))
        phone.step(move.action)


def test_androidcontrol_cl_rows(tmp_path):
    parquet.write_table(pyarrow.Table.from_pylist(continual_rows("milk")), tmp_path / "rows.parquet")
    steps = [step for each in read_demonstrations(tmp_path / "rows.parquet") for step in each.steps]
    assert [(step.action, step.box) for step in steps] == [
        *[(OpenApp("Planner"), None), (Tap(30, 150), (20, 140, 40, 160)), (LongPress(50, 100), None)],
        *[(Type("milk"), None), (scroll("down", *SIZE), None), (Finish(), None)],
    ]
    assert {step.instruction for step in steps} == {"Put milk on the list"}


def write_steps(folder, text):
    (folder / "a.png").write_bytes(png(0))
    (folder / "steps.csv").write_text(text, encoding="utf-8-sig", newline="\r\n")
    return str(folder / "steps.csv")


def test_a_table_of_steps_with_boxes_and_categories(tmp_path):
    rows = [f"{n};Buy {n // 2};a.png;tap 5 5;(0, 0, 10%, 9);{'Shopping' if n % 3 else 'travel'}" for n in range(60)]
    file = write_steps(tmp_path, "\n".join(["My steps", "Episode;Instruction;Image;Action;Box;Category", "", *rows]))
    source = Files(DataConfig(train=file, apps="shopping", test_share=0.3), 100)
    train, test = ([each.steps[0] for each in part] for part in (source.train(), source.test()))
    assert len(train) + len(test) == 40 and train[0].box == (0, 0, 10, 9)
    assert test and not {step.instruction for step in train} & {step.instruction for step in test}
    with pytest.raises(InputError, match=r'has no episode of shoping. Did you mean "shopping"'):
        list(Files(DataConfig(train=file, apps="shoping"), 100).train())


def two_tasks(folder):
    """The first release's draw holds out all of the first."""
    goals = [next(goal for n in range(999) if (chance("test", goal := f"buy {n}") < 0.1) == held) for held in (1, 0)]
    rows = [f"{n},{goals[n % 2]},a.png,tap 5 {n}" for n in range(20)]
    return write_steps(folder, "\n".join(["episode,instruction,image,action", *rows]))


def test_two_of_twenty_demonstrations_are_held_out_and_no_whole_task(tmp_path):
    source = Files(DataConfig(train=two_tasks(tmp_path)), 100)
    train, test = list(source.train()), list(source.test())
    assert (len(train), len(test)) == (18, 2) and not {each.name for each in train} & {each.name for each in test}
    assert len({each.steps[0].instruction for each in test}) == 2
    assert source.describe().startswith("2 of 20 demonstrations are held out to test on, whose goals are trained on")
    assert set(map(source.regime, test)) == {"goals trained on"}


def test_a_run_of_the_first_release_keeps_its_hold_out(tmp_path):
    source = Files(DataConfig(train=two_tasks(tmp_path)), 100, version=1)
    assert [int(each.name) for each in source.test()] == list(range(0, 20, 2))


def test_the_hold_out_can_be_turned_off(tmp_path):
    recipe = load_recipe("phone-continual", ["stages=null", f"data={{train: {two_tasks(tmp_path)}, test_share: 0}}"])
    assert len(list(Files(recipe.data, 100).train())) == 20
    with pytest.raises(InputError, match="every stage is tested"):
        load_recipe("phone-continual", [f"stages.chat.data={{train: {recipe.data.train[0]}, test_share: 0}}"])


@pytest.mark.parametrize(("share", "said"), [(0.1, "2 of 20 demonstrations"), (0, "All 20 demonstrations")])
def test_a_run_says_what_it_held_out(tmp_path, capsys, caplog, share, said):
    data, small = f"data={{train: {two_tasks(tmp_path)}, test_share: {share}}}", "algorithm={steps: 2, group: 2}"
    command = ["train", "phone-continual", "stages=null", data, small, "budget.iterations=1"]
    assert main([*command, "--out", str(tmp_path / "run")]) == 0 and said in caplog.text
    assert ("goals trained on" in capsys.readouterr().out) == bool(share)


@given(st.lists(st.integers(0, 30).map(str), min_size=1, max_size=200))
def test_the_hold_out_is_near_its_share_and_takes_no_goal_out_of_a_few(goals):
    held, wanted = hold_out_episodes(goals, 0.1), int(len(goals) * 0.1 + 0.5)
    assert len(held) <= wanted and (len(held) >= 0.75 * wanted or len(goals) < 10)
    assert len(set(goals)) >= 10 or {goal for n, goal in enumerate(goals) if n not in held} == set(goals)


def test_an_episodes_number_is_the_same_in_full_width_digits(tmp_path):
    file = write_steps(tmp_path, "episode,instruction,image,action\n7,Buy,a.png,back\n\uff17,Buy,a.png,home")
    assert [len(each.steps) for each in read_demonstrations(file)] == [2]


@pytest.mark.parametrize(("box", "message"), [("6 0 9 9", "does not hold the touch"), ("0 0 9", "needs 4 numbers")])
def test_a_bad_box_names_its_row(tmp_path, box, message):
    with pytest.raises(InputError, match=rf"steps\.csv:2: .*{message}"):
        list(read_demonstrations(write_steps(tmp_path, f"instruction,image,action,box\nBuy,a.png,tap 5 5,{box}")))


TINY = [
    "model={name: untrained-qwen2.5-vl, device: cpu, max_pixels: 3136, micro_batch: 8}",
    "collection.max_tokens=4",
    "budget.iterations=1",
    "algorithm={steps: 8, group: 2}",
]


@pytest.mark.slow
def test_the_androidcontrol_cl_recipe_trains_a_tiny_model(tmp_path):
    files = []
    for stage in ("shopping", "tools"):
        for part in ("train", "test"):
            parquet.write_table(
                pyarrow.Table.from_pylist(continual_rows(part)), file := tmp_path / f"{stage}{part}.parquet"
            )
            files.append(f"stages.{stage}.data.{part}={file}")
    run = tmp_path / "run"
    assert main(["train", "androidcontrol-cl", *TINY, *files, "continual.order=tools,shopping", "--out", str(run)]) == 0
    assert [[cell["steps"] for cell in row] for row in json.loads((run / "continual.json").read_text())["tests"]] == [
        [6, 6]
    ] * 3
    assert read_metrics(run / "stages" / "02-shopping")[1]["actor/grad_norm"] > 0


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="needs the public re-exports")
def test_the_public_samples_go_through_a_stage_and_an_evaluation(tmp_path, capsys):
    ui_r1, atlas = SAMPLES / "androidcontrol-uir1.json", SAMPLES / "androidcontrol-osatlas.jsonl"
    Image.new("1", (1440, 3120)).save(tmp_path / "stand-in.png")
    names = [record["image"] for record in json.loads(ui_r1.read_text())]
    for name in [*names, *(f"episode_140_screenshot_{n}.png" for n in range(3))]:
        (tmp_path / name).symlink_to("stand-in.png")
    stage, run = f"stages.samples.data={{train: {ui_r1}, test: {atlas}, images: {tmp_path}}}", tmp_path / "run"
    assert main(["train", "androidcontrol-cl", *TINY, stage, "continual.order=samples", "--out", str(run)]) == 0
    (folder,) = (run / "stages").iterdir()
    assert json.loads((folder / "summary.json").read_text())["steps"] == len(names) - 2 == 203  # two have no task
    assert read_metrics(folder)[1]["actor/guided"] == 1
    capsys.readouterr()
    assert main(["evaluate", str(run), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["apps"]["PocketBook"]["steps"] == 3
