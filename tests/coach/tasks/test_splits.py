import json
from collections import Counter

import pytest
from helpers import LIGHT, read_metrics, train
from hypothesis import given, settings
from hypothesis import strategies as st

from coach.cli import main
from coach.commands.adapt import adapting_recipe
from coach.config.tasks import SplitConfig, TasksConfig
from coach.recipe.loading import load_recipe
from coach.tasks.drawing import draw_split
from coach.tasks.holding import hold_out
from coach.tasks.split import Instance, read_split
from coach.tasks.taskset import TaskSet
from rollout import Finish, InputError, Swipe, Task, Template, Type
from rollout.devices.android.androidworld import suite_seed
from rollout.devices.phone import Phone
from rollout.store import EpisodeStore

TEMPLATES = Phone().templates()
ALL = ["instance", "template", "app"]
# Four apps of three templates. The last of each also uses the next app, and "a.0" has only two things to say.
MADE_UP = [
    Template(f"{app}.{n}", 3, f"{app};{other}" if n == 2 else app)
    for app, other in zip("abcd", "bcda", strict=True)
    for n in range(3)
]


def made_up(tasks):
    return [f"Do {task.template} to {task.seed % (2 if task.template == 'a.0' else 11)}" for task in tasks]


def draw(ask=made_up, train=("*",), **options):
    options = SplitConfig(**options)
    return draw_split(options, hold_out(options, train, MADE_UP), ask)


def on_phone(tasks):
    return [Phone().reset(task).instruction for task in tasks]


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.sets(st.sampled_from(ALL), min_size=1))
def test_no_test_shares_what_its_regime_holds_out(seed, regimes):
    split, apps = draw(regimes=sorted(regimes), seed=seed), {t.name: set(t.apps) for t in MADE_UP}
    seen = [*split.train, *split.validation]
    templates, known = {i.template for i in seen}, {app for i in seen for app in apps[i.template]}
    assert split.tests.keys() == regimes and split == draw(regimes=sorted(regimes), seed=seed)
    assert not {i.task for i in split.train} & {i.task for i in split.validation}
    for regime, tests in split.tests.items():
        assert tests and not {i.instruction for i in tests} & {i.instruction for i in seen}
        assert all((i.template in templates) == (regime == "instance") for i in tests)
        assert all(known.isdisjoint(apps[i.template]) if regime == "app" else known >= apps[i.template] for i in tests)


def test_the_seed_picks_the_split():
    held = {frozenset(i.template for i in draw(regimes=["template"], seed=seed).tests["template"]) for seed in range(5)}
    assert len(held) > 1 and {len(each) for each in held} == {3}


def test_the_phones_own_held_out_sets_and_a_template_with_one_thing_to_say():
    named = {"templates": "held_out_template", "apps": "School, MUSIC"}
    options = SplitConfig(regimes=ALL, train=4, **named)
    split = draw_split(options, hold_out(options, ["train"], TEMPLATES), on_phone)
    assert {regime: len({i.template for i in own}) for regime, own in split.tests.items()} == {
        **{"instance": 24, "template": 5, "app": 12}
    }
    assert split.untested == ["settings.ask_battery"] and len({i.template for i in split.train}) == 25


def test_a_task_that_crosses_into_a_held_out_app_is_not_trained_on():
    holding = hold_out(SplitConfig(regimes=["app"], apps=["shop"]), ["train"], TEMPLATES)
    assert "planner.list_and_shop" not in {t.name for t in (*holding.train, *holding.tests["app"])}


def test_suite_seeds_are_kept_and_training_gives_way():
    split = draw(regimes=["instance"], test_seeds=[30, 7, 1234], train=["b.*"])
    wanted = {Task(f"b.{n}", suite_seed(suite, f"b.{n}", 0)) for n in range(3) for suite in (30, 7, 1234)}
    assert {i.task for i in split.tests["instance"]} == wanted


def test_templates_that_say_the_same_are_refused():
    def alike(tasks):
        return ["OPEN  the door!" if task.template == "b.0" else "Open the door" for task in tasks]

    with pytest.raises(InputError, match=r"template test overlaps training: b\.0 .* says 'OPEN  the door!', as b\.1"):
        draw(alike, train=["b.0", "b.1"], regimes=["template"], templates=["b.0"])
    with pytest.raises(InputError, match="every instance of a template says the same"):
        draw(alike, train=["b.0"], regimes=["instance"])


@pytest.mark.parametrize(
    ("leak", "message"),
    [
        (lambda test: test.model_copy(update={"instruction": "other"}), "is trained on too"),
        (lambda test: Instance(template="x", seed=1, instruction=test.instruction.upper()), "as x does in training"),
        (lambda test: Instance(template=test.template, seed=-1, instruction="other"), "template that is trained on"),
    ],
)
def test_an_edited_file_that_overlaps_is_refused(tmp_path, leak, message):
    split = draw(regimes=["app"])
    split.train.append(leak(split.tests["app"][0]))
    (tmp_path / "split.json").write_text(split.model_dump_json())
    with pytest.raises(InputError, match=rf"split\.json: the app test overlaps training: .*{message}"):
        read_split(tmp_path / "split.json")


def test_an_iteration_repeats_no_instance_while_another_is_left():
    split = draw(adapt="b", shots=6, train=["d.0"])
    assert Counter(i.template for i in split.train) == {"b.0": 3, "b.1": 3}
    drawn = TaskSet(TasksConfig(), MADE_UP, split).for_training(0, 5, 12)
    assert Counter(drawn) == {instance.task: 2 for instance in split.train}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["split.regimes=apps"], "split.regimes"),
        (["split.regimes=instance", "split.apps=shop"], 'Add "app" to split.regimes'),
        (["split.regimes=app", "split.apps=shoop"], 'no app "shoop". Did you mean "shop"'),
        (["split.regimes=app", "tasks.train=shop.buy"], "has no app that can be held out"),
        (["split.regimes=template", "split.templates=music.play_song"], "would test an unseen app"),
        (["split.regimes=App", "split.apps=shop", "tasks.train=shop.*"], "holds out every template"),
        (["split.adapt=shop"], "shop is not new"),
        (["curriculum.by=budget", "tasks.train=shop.buy"], "no training template is easy or medium"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(tmp_path, capsys, overrides, message):
    assert main(["train", LIGHT, *overrides, "--out", str(tmp_path / "run")]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("split") / "run"
    tasks = "tasks={train: [chat.mute_chat, chat.block_contact, chat.add_contact, shop.ask_price], max_steps: 4}"
    split = "split={regimes: [instance, template, app], apps: shop, templates: chat.add_contact, train: 2, test: 2}"
    train(folder, tasks, split, "eval.episodes=2", "curriculum={by: budget, share: 0.5}", "algorithm.replay=0")
    return folder


@pytest.mark.slow
def test_a_run_trains_on_its_saved_split_easy_first_and_tests_each_regime(run, capsys):
    split, store = read_split(run / "split.json"), EpisodeStore(run / "episodes")
    played = [store.read(iteration) for iteration in (1, 2)]
    assert {e.steps[0].state.instruction for own in played for e in own} <= {i.instruction for i in split.train}
    assert [{e.task.template for e in own} for own in played] == [
        {"chat.mute_chat"},
        {"chat.mute_chat", "chat.block_contact"},
    ]
    assert [row.get("curriculum/level") for row in read_metrics(run)] == [None, 1, 2]
    end = json.loads((run / "summary.json").read_text())["end"]
    assert {regime: own["episodes"] for regime, own in end["regimes"].items()} == {
        "instance": 4,
        "template": 2,
        "app": 16,  # two of each of its six templates, and of the twins about a preference
    }
    assert main(["evaluate", str(run), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["regimes"] == end["regimes"] and not (run / "journal").exists()
    assert main(["compare", str(run)]) == 0
    assert "Template at start" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["grpo", "offline-sft"])
def test_adapting_trains_an_adapter_on_k_instances_and_tests_new_and_old(run, tmp_path, capsys, algorithm):
    small = [f"algorithm={{name: {algorithm}, group: 2}}", "budget.iterations=1", "split.test=1"]
    assert main(["adapt", str(run), "--app", "Music", "-k", "2", *small, "--out", str(tmp_path)]) == 0
    split, printed = read_split(tmp_path / "split.json"), capsys.readouterr().out
    assert len(split.train) == 2 and {i.template.partition(".")[0] for i in split.train} == {"music"}
    assert {i.template for i in split.tests["old apps"]} == {"chat.mute_chat", "chat.block_contact"}
    assert len(split.tests["new app"]) == 6 and "new app" in printed and "old apps" in printed
    assert ("Test step accuracy" if algorithm == "offline-sft" else "Test success") in printed
    recipe = load_recipe(tmp_path / "recipe.yaml")
    assert (recipe.actor.tuning, recipe.model.micro_batch) == ("lora", 32)
    assert main(["adapt", str(run), "--app", "chat", "--out", str(tmp_path / "again")]) == 2
    assert "chat is not new" in capsys.readouterr().err


@pytest.mark.slow
def test_adapting_with_another_recipes_device_says_so(run, caplog):
    adapting_recipe(run, "music", "2", LIGHT, [])
    assert "another device" not in caplog.text
    adapting_recipe(run, "music", "2", "phone-adapt", [])
    assert "device.args.named" in caplog.text


def test_too_many_shots_are_named_as_the_cause():
    with pytest.raises(InputError, match="200 instances take every instruction of b"):
        draw(adapt="b", shots=200, train=["d.0"])


def test_a_run_whose_split_is_refused_does_not_block_the_corrected_command(tmp_path, capsys):
    command = ["train", LIGHT, "split.regimes=instance", "split.train=1", "budget.iterations=0", "eval.episodes=0"]
    assert main([*command, "tasks.train=settings.ask_battery", "--out", str(tmp_path)]) == 2
    assert "says the same" in capsys.readouterr().err
    assert main([*command, "tasks.train=shop.buy", "--out", str(tmp_path)]) == 0
    assert {i.template for i in read_split(tmp_path / "split.json").train} == {"shop.buy"}


@pytest.mark.parametrize("template", [t.name for t in TEMPLATES if t.split == "train"][::4])
def test_swapped_words_leave_a_task_that_can_be_solved(template):
    phone, plain = Phone(swapped=1), Phone()
    assert phone.reset(Task(template, 3)).instruction != plain.reset(Task(template, 3)).instruction
    thoughts, move = [], None
    while not (move and isinstance(move.action, Finish)):
        (move,), (usual,) = phone.lesson(guess=True).moves, plain.lesson().moves
        assert phone.approves(move.action)
        thoughts.append(move.thought != usual.thought)
        seen, usual = phone.step(move.action), plain.step(usual.action)
    assert phone.judge().success and any(thoughts) and seen.screenshot != usual.screenshot


def test_made_up_tasks_vary_and_name_the_rows_and_texts_that_they_need():
    phone, kinds, solved = Phone(practice=1), set(), 0
    for seed in range(60):
        told, move = phone.reset(Task(f"{['shop', 'planner', 'chat'][seed % 3]}.tour", seed)).instruction, None
        while not (move and isinstance(move.action, Finish)) and phone.snapshot()["steps"] < 14:
            (move,) = phone.lesson().moves
            kinds.add(type(move.action).__name__)
            if isinstance(move.action, Type | Swipe):
                assert (move.thought or move.action.text) in told
            phone.step(move.action)
        solved += phone.judge().success
    assert kinds == {"Tap", "LongPress", "Swipe", "Type", "Finish"} and solved >= 57


@given(st.lists(st.integers(1, 12), min_size=1, max_size=6), st.sampled_from(["validation", "test"]))
def test_an_evaluation_takes_every_case_in_turn(counts, part):
    templates = [Template(f"t{n}", 5, cases=count) for n, count in enumerate(counts)]
    tasks = TaskSet(TasksConfig(), templates).for_evaluation(part, 12 * len(counts))
    for template in templates:
        seeds = [task.seed for task in tasks if task.template == template.name][: template.cases]
        assert len({seed % template.cases for seed in seeds}) == template.cases


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5), st.integers(1, 14), st.integers(0, 99))
def test_training_takes_every_case_before_it_repeats_one(counts, episodes, seed):
    templates = [Template(f"t{n}", 5, cases=count) for n, count in enumerate(counts)]
    tasks = TaskSet(TasksConfig(), templates)
    played = [
        task for iteration in range(1, 2 + 90 // episodes) for task in tasks.for_training(seed, iteration, episodes)
    ]
    for template in templates:
        cases = [task.seed % template.cases for task in played if task.template == template.name]
        for lap in (cases[: template.cases], cases[template.cases : 2 * template.cases]):
            assert sorted(lap) == list(range(template.cases))
