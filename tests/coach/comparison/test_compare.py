import csv
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from coach.cli import main
from coach.commands.compare import report
from coach.comparison.settings import identity
from coach.config.comparison import ComparisonOptions
from coach.storage.comparisons import write_options
from coach.storage.provenance import read_provenance, record_provenance
from coach.storage.runs import Run

SCRIPT = "<script>alert(1)</script>"

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def write_run(folder, algorithm, seed, steps, final=0.8, critic=True, task="shop.buy", start=0.2, **sections):
    """Validates at 0, half way and `steps`. A step takes 0.1 s on the device, and 1 s beside it, or 4 s for SSMA."""
    folder = Path(folder)
    folder.mkdir(parents=True)
    recipe = {"version": 1, "seed": seed, "algorithm": {"name": algorithm}, "budget": {"success": 0.8}}
    recipe["algorithm"] |= {"residual": 0} if algorithm == "ssma" else {}  # as version 1 stored it
    recipe |= {name: recipe.get(name, {}) | section for name, section in sections.items()}
    compute = 4 if algorithm == "ssma" else 1
    rows = [
        {"version": 1, "iteration": i, "device_steps": x, "seconds": x * (compute + 0.1), "eval/success": success}
        | {"seconds/step": x * 0.1, "seconds/update": x * compute, "candidates": 4 * x, "candidates/fresh": x}
        | ({"audit/regret": 0.3 / i} if i and algorithm == "ssma" else {})
        for i, (x, success) in enumerate([(0, start), (steps // 2, 0.5), (steps, final)])
    ]
    end = {"success": final, "episodes": 10, "interval": [0.4, 0.9]}
    summary = {"version": 1, "finished": True, "iteration": 2, "start": None, "end": end | {"templates": {task: end}}}
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "summary.json").write_text(json.dumps(summary))
    if critic is not None:
        entry = {"source": "abc", "model": {"revision": "def", "critic": critic}}
        (folder / "provenance.json").write_text(json.dumps({"version": 1, "entries": [entry]}))
    return folder


def write_arm(name, algorithm, steps, **options):
    for seed, each in enumerate(steps):
        write_run(f"study/{name}/seed-{seed}", algorithm, seed, each, **options)


@pytest.fixture
def study():
    write_arm("ssma", "ssma", [100, 200, 300])
    write_arm("ppo", "ppo", [600, 1000, 1200])
    write_arm("grpo", "grpo", [1400, 1500, 1600])


@pytest.fixture
def compare(capsys):
    def run(*words):
        assert main(["compare", *map(str, words or ["study"]), "--json"]) == 0
        figures = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
        return figures, {arm["name"]: arm for arm in figures["arms"]}

    return run


def validate_every_other_iteration():
    for run in Path("study").glob("*/*"):
        change_rows(run, lambda row: row | {"iteration": 2 * row["iteration"]})
        change(run / "summary.json", iteration=4)


def test_a_crossing_is_exact_if_every_iteration_was_validated(study, compare):
    figures, _ = compare()
    assert (figures["efficiency_ratio"], figures["efficiency_ratio_interval"]) == (5, [2, 12])
    assert figures["efficiency_ratio_range"] is None and figures["projection"]["break_even"]["ahead"] == "always"


def test_a_study_by_hand(study, compare):
    validate_every_other_iteration()
    figures, arms = compare()
    assert figures["command"] == "python -m coach.compare study --json"
    assert (figures["target"], figures["target_source"], figures["warnings"]) == (0.8, "budget.success", [])
    assert (figures["subject"], figures["baseline"], figures["winner"]) == ("ssma", "ppo", "ssma")
    assert (figures["efficiency_ratio"], figures["efficiency_ratio_interval"]) == (5, [1, 24])  # 300/300 to 1,200/50
    assert figures["efficiency_ratio_range"] == [2.5, 10]  # 500 to 1,000 steps, over 100 to 200
    assert [arm["ratio"]["value"] for arm in arms.values()] == pytest.approx([5, 2 / 3, 1])
    ssma = arms["ssma"]
    assert ssma["candidates_to_target"]["value"] == 1000 and ssma["seconds_to_target"]["value"] == 820
    assert figures["common_span"] == [0, 100]
    assert [run["mean_success"] for run in ssma["runs"]] == pytest.approx([0.5, 0.35, 0.3])
    assert ssma["tasks"] == {"shop.buy": {"start": None, "end": {"success": 0.8, "episodes": 30}}}
    assert ssma["audit"]["audit/regret"] == pytest.approx({"first": 0.3, "last": 0.15, "mean": 0.225})
    assert figures["projection"]["ratio"] == 2.5  # 1,000 x (1 + 2) over 200 x (4 + 2)
    assert figures["projection"]["break_even"] == {
        "ahead": "above",
        "latency": 1,
        "censored": True,
    }  # 500 x 2 = 200 x 5


def test_order_repeats_and_nested_runs_change_nothing(study, compare):
    write_run("study/ssma/seed-0/start", "sft", 0, 50)
    Path("study/loop").symlink_to(".")
    _, whole = compare()
    figures, parts = compare("study/ppo", "study/ssma/seed-2", "study", Path("study/grpo").resolve())
    assert parts == whole and not figures["warnings"]


def test_labels_are_charged_to_those_who_use_them_and_can_change_the_baseline(study, compare):
    write_arm("cold", "ssma", [100], critic=False, actor={"lr": 1})
    write_arm("judge", "ssma", [100], critic=False, prm={"name": "learned"})
    write_run("study/no-critic/seed-0", "ssma", 0, 100)
    Path("study/no-critic/seed-0/recipe.yaml").write_text("algorithm: {name: ssma, critic: false}")
    write_arm("filtered", "filtered", [100], prm={"name": "learned"})
    write_arm("old", "ssma", [100], critic=None, actor={"lr": 2})
    figures, arms = compare("study", "--label-steps", 800)
    assert {name for name, arm in arms.items() if arm["with_labels"]["charge"]} == {"ssma", "ppo", "judge"}
    assert (figures["baseline"], figures["efficiency_ratio"]) == ("ppo", 5)
    assert (figures["with_labels"]["baseline"], figures["with_labels"]["efficiency_ratio"]) == ("grpo", 1.5)
    assert any("critic of old" in warning for warning in figures["warnings"])
    assert figures["revisions"]["source"]["old"] == ["unknown"]


def test_runs_that_fall_short_give_bounds(compare, capsys):
    write_arm("ssma", "ssma", [500, 750, 1000])
    write_arm("ppo", "ppo", [3000] * 3, final=0.6)
    figures, arms = compare()
    assert (figures["efficiency_ratio_bound"], figures["efficiency_ratio_interval"]) == ("at_least", [3, None])
    assert figures["winner"] == "ssma" and arms["ppo"]["steps_to_target"]["censored"] and not arms["ppo"]["reached"]
    main(["compare", "study"])
    text = capsys.readouterr().out
    assert "over 3,000" in text and "at least 4 [3 or more]" in text
    assert compare("study", "--target", "99%")[0]["no_winner_because"] == "too few runs reached the target"


@pytest.mark.parametrize(
    ("steps", "options", "winner", "reason"),
    [
        ([20, 30, 40], {}, "ppo", ""),
        ([20, 40, 60], {}, None, "includes 1"),  # an ssma run may have got there in 51 steps
        ([200, 400, 600], {}, None, "includes 1"),
        ([900, 900], {}, None, "ppo has 2"),
        ([900] * 3, {"start": 0.9}, None, "before training"),
        ([900] * 3, {"eval": {"episodes": 50}}, None, "eval.episodes"),
        ([900] * 3, {"eval": {"decoding": "sampled"}}, None, "eval.decoding"),
        ([900] * 3, {"eval": {"best_of": 4}}, None, "eval.best_of"),
        ([900] * 3, {"tasks": {"train": ["shop.*"]}}, None, "tasks.eval"),
        ([900] * 3, {"tasks": {"max_steps": 5}}, None, "tasks.max_steps"),
        ([900] * 3, {"format": {"args": {"history": 0}}}, None, "format.args.history"),
        ([900] * 3, {"device": {"args": {"noise": 1}}}, None, "device.args.noise"),
        ([900] * 3, {"model": {"max_pixels": 4096}}, None, "model.max_pixels"),
        ([900] * 3, {"tasks": {"train": ["shop.*"], "eval": ["train"]}, "device": {"count": 2}}, "ssma", ""),
    ],
)
def test_who_may_be_named_the_winner(compare, steps, options, winner, reason):
    write_arm("ssma", "ssma", [100, 200, 300])
    write_arm("ppo", "ppo", steps, **options)
    validate_every_other_iteration()
    figures, _ = compare()
    assert figures["winner"] == winner and reason in (figures["no_winner_because"] or "")
    assert bool(figures["warnings"]) == (winner is None and reason != "includes 1")


def test_a_target_met_at_the_start_gives_no_ratio(study, compare):
    figures, arms = compare("study", "--target", 0.1, "--label-steps", 10, "--html", "page.html")
    assert figures["efficiency_ratio"] is figures["with_labels"]["efficiency_ratio"] is figures["winner"] is None
    assert arms["ssma"]["steps_to_target"]["value"] == 0 and "higher --target" in figures["warnings"][0]


def test_without_a_baseline_or_a_target(compare):
    write_arm("n2", "ssma", [400], budget={"success": None}, actor={"lr": 1})
    write_arm("n8", "ssma", [100], budget={"success": None})
    figures, arms = compare("study", "--subject", "n8")
    assert figures["target"] == 0.65 and "three quarters" in figures["target_source"]  # from 0.2 to 0.8
    assert (figures["efficiency_ratio"], figures["ratios_against"], arms["n2"]["ratio"]["value"]) == (None, "n8", 0.25)
    assert arms["n8"]["test_success"]["interval"] == [0.4, 0.9]


def test_arms_are_grouped_by_recipe_and_named_by_what_tells_them_apart(compare):
    write_run("runs/fast-1", "ssma", 1, 100, model={"threads": 2})
    write_run("runs/fast-2", "ssma", 2, 100, budget={"iterations": 7})
    write_run("runs/fast-3", "ssma", 2, 900)
    write_run("runs/n16", "ppo", 0, 100)
    write_run("a/grpo/seed-0", "grpo", 0, 100, actor={"lr": 0.1})
    write_run("b/grpo/seed-0", "grpo", 0, 100, actor={"lr": 0.2})
    figures, arms = compare("runs", "a", "b")
    assert list(arms) == ["fast", "n16", "grpo (actor.lr=0.1)", "grpo (actor.lr=0.2)"] and arms["fast"]["seeds"] == 2
    assert figures["warnings"][0] == "runs/fast-3 repeats seed 2 of fast. Only runs/fast-2 counts."


def test_a_study_that_is_still_training(study, compare):
    with open("study/ssma/seed-0/metrics.jsonl", "a") as file:
        file.write('{"version": 1, "iteration": 3, "device_steps": 150, "seconds": 999}\n{"version": 1, "iter')
    Path("study/ppo/seed-0/summary.json").unlink()
    (write_run("study/grpo/seed-3", "grpo", 3, 100) / "metrics.jsonl").write_text("")
    figures, arms = compare()
    incomplete, empty, unfinished = figures["warnings"]
    assert "metrics.jsonl:5" in incomplete and "seed-3 has no validations" in empty and "ssma, ppo" in unfinished
    assert arms["ssma"]["tested"] == 2 and figures["efficiency_ratio"] == 5


@pytest.mark.parametrize(
    ("words", "damage", "message"),
    [
        ("nowhere", {}, "nowhere: there is no such folder"),
        ("run/recipe.yaml", {}, "is not a folder"),
        ("empty", {}, "empty: is not a run"),
        ("run --target 80", {}, "such as 0.8"),
        ("run --target many%", {}, "--target is 'many%'"),
        ("run --latency nan", {}, "--latency"),
        ("run --devices 0", {}, "--devices"),
        ("run --subject rum", {}, 'there is no arm "rum"'),
        ("run --html empty", {}, "empty: cannot be written"),
        ("run --csv run/recipe.yaml/x", {}, "cannot be written"),
        ("run --csv x --html x", {}, "the same file"),
        ("run", {"metrics.jsonl": ""}, "has no validations"),
        ("run", {"metrics.jsonl": "{\n{}\n"}, "metrics.jsonl:1: is not JSON"),
        ("run", {"metrics.jsonl": '{"version": 2}'}, "format version 2"),
        ("run", {"metrics.jsonl": '{"version": 1, "device_steps": "x"}'}, "no number for device_steps"),
        ("run", {"recipe.yaml": "["}, "recipe.yaml:2: is not valid YAML"),
        ("run", {"recipe.yaml": ""}, "recipe.yaml: cannot be read"),
        ("run", {"summary.json": '{"version": 1, "end": 3}'}, "end is damaged"),
        ("run", {"provenance.json": '{"version": 1}'}, "provenance.json: cannot be read"),
    ],
)
def test_bad_input(capsys, words, damage, message):
    Path("empty").mkdir()
    run = write_run("run", "ssma", 0, 100)
    for name, text in damage.items():
        (run / name).write_text(text)
    assert main(["compare", *words.split()]) == 2
    printed = capsys.readouterr()
    assert message in printed.err and not printed.out


def test_a_report_can_be_committed_and_its_command_repeats_it(study, compare, tmp_path):
    private = {
        "model": {"name": "/home/someone/model"},
        "prm": {"name": f"{tmp_path}/my.py:PRM", "args": {"api_key": "sesame"}},
    }
    write_arm("=$x^$", "ssma", [100, 200], **private)
    assert "Steps to target" in report(
        [tmp_path / "study"], tmp_path / "out", ComparisonOptions(label_steps=5, latency=0.5)
    )
    for name in ("json", "html", "csv"):
        text = Path(f"out/comparison.{name}").read_text()
        assert not any(secret in text for secret in (str(tmp_path), "someone", "sesame"))
    saved = json.loads(Path("out/comparison.json").read_text())
    assert compare(*shlex.split(saved["command"])[3:])[0] | {"command": saved["command"]} == saved
    assert Path("out/comparison.pdf").read_bytes().startswith(b"%PDF")
    rows = list(csv.DictReader(Path("out/comparison.csv").read_text().splitlines()))
    assert {row["arm"] for row in rows} == {"ssma", "ppo", "grpo", "'=$x^$"}
    mean = [
        row for row in rows if (row["arm"], row["seed"], row["metric"], row["x"]) == ("ssma", "", "eval/success", "300")
    ]
    assert [(row["value"], row["runs_ended"]) for row in mean] == [("0.8", "2")]


def change(path, **fields):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | fields))


def change_rows(run, edit):
    rows = [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]
    Path(run, "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in map(edit, rows)))


def made_from(run, *entries):
    change(f"{run}/provenance.json", entries=[{"model": {}} | entry for entry in entries])


@pytest.fixture
def shown(capsys):
    """The text, the page and the CSV."""

    def run():
        assert main(["compare", "study", "--html", "page.html", "--csv", "page.csv", "--pdf", "page.pdf"]) == 0
        return " ".join(capsys.readouterr().out.split()), Path("page.html").read_text(), Path("page.csv").read_text()

    return run


def test_an_arm_does_not_lose_by_validating_less_often(compare):
    for seed in range(3):
        for name, gain, every in (("ssma", 0.1, 1), ("ppo", 0.2, 10)):
            rows = [{"version": 1, "iteration": i, "device_steps": 70 * i, "seconds": i} for i in range(21)]
            for row in rows[::every]:
                row["eval/success"] = min(1, 0.4 + gain * row["iteration"])
            run = write_run(f"study/{name}/{seed}", name, seed, 0)
            (run / "metrics.jsonl").write_text("\n".join(map(json.dumps, rows)))
    figures, arms = compare()
    assert (arms["ssma"]["steps_to_target"]["range"], arms["ppo"]["steps_to_target"]["range"]) == (None, [0, 700])
    assert figures["winner"] is figures["projection"]["winner"] is None
    assert "too far apart" in figures["no_winner_because"]


def test_a_later_validation_is_never_taken_for_the_start(compare):
    write_run("study/a/0", "ssma", 0, 100, budget={"hours": 2})
    live = write_run("study/a/1", "ssma", 1, 100)
    (live / "summary.json").unlink()
    (live / "metrics.jsonl").write_text((live / "metrics.jsonl").read_text().replace('"eval/success": 0.2, ', ""))
    figures, arms = compare()
    assert (arms["a"]["seeds"], arms["a"]["start_success"]["value"]) == (1, 0.2)
    assert all(words in " ".join(figures["warnings"]) for words in ("of its start yet", "have budget.hours"))


def test_a_run_is_short_of_the_target_only_as_far_as_it_was_validated(compare):
    with (write_run("study/a", "ssma", 0, 100, final=0.6) / "metrics.jsonl").open("a") as file:
        file.write('{"version": 1, "iteration": 3, "device_steps": 900, "seconds": 9999}')
    assert compare()[1]["a"]["steps_to_target"]["value"] == 100


@pytest.mark.parametrize(
    ("ppo", "words"),
    [
        (1000, "ppo needs 2.5 to 10 times as many device steps as ssma."),
        (40, "ssma needs 2.5 to 10 times as many device steps as ppo."),
        (200, "ppo needs 0.5 to 2 times as many device steps as ssma, so either may be ahead."),
    ],
)
def test_the_ratio_is_said_in_words(capsys, ppo, words):
    write_arm("ssma", "ssma", [200])
    write_arm("ppo", "ppo", [ppo])
    validate_every_other_iteration()
    assert main(["compare", "study"]) == 0 and words in " ".join(capsys.readouterr().out.split())


def test_grouping_reads_each_recipe_a_fixed_number_of_times(compare, monkeypatch):
    for number in range(20):
        write_arm(f"a{number}", "ssma", [100], actor={"lr": number})
    calls = []
    monkeypatch.setattr("coach.comparison.arms.identity", lambda settings: calls.append(1) or identity(settings))
    assert len(compare()[1]) == 20 and len(calls) <= 2 * 20


def test_earlier_figures_count_their_faults(compare, shown):
    run = write_run("study/ssma/seed-0", "ssma", 0, 100)
    change_rows(run, lambda row: row | {"eval/episodes": 10, "eval/faults": 10})
    end = {"success": 0.8, "episodes": 10, "faults": 30}
    change(run / "summary.json", end=end | {"templates": {"shop.buy": end}})
    ssma = compare()[1]["ssma"]
    assert (ssma["final_success"]["value"], ssma["test_success"]["value"], ssma["reached"]) == (0.4, 0.2, 0)
    assert ssma["tasks"]["shop.buy"]["end"] == {"success": 0.2, "episodes": 10, "faults": 30, "best_case": 0.95}
    text, page, table = shown()
    for words in ("10 faulted, at best 90.0%", "30 faulted, at best 95.0%"):
        assert words in text and words in page
    assert 'class="best"' in page and "ssma,0,eval/best_case,device_steps,100,0.9" in table


def test_no_winner_is_named_where_faults_could_reverse_the_verdict(study, compare):
    for seed in range(3):
        faults = {"eval/episodes": 7, "eval/faults": 3, "eval/best_case": 0.8}
        change_rows(f"study/ppo/seed-{seed}", lambda row, own=faults: row | own if row["iteration"] == 1 else row)
    validate_every_other_iteration()
    figures, _ = compare()
    assert figures["winner"] is None and "faulted episodes" in figures["no_winner_because"]


def test_runs_with_other_inputs_are_other_arms_wherever_their_project_lay(compare):
    for seed, (project, digest) in enumerate([("/a", "1"), ("/b", "1"), ("/b", "2"), ("/c", None)]):
        run = write_run(f"runs/x-{seed}", "ssma", seed, 100, prm={"name": f"{project}/my.py:f"})
        made_from(run, {"inputs": {"prm.name": digest}} if digest else {})
    write_run("runs/x-4", "ssma", 4, 100, prm={"name": "/a/my.py:f"})  # from before inputs were recorded
    figures, arms = compare("runs")
    assert [[run["seed"] for run in arm["runs"]] for arm in arms.values()] == [[0, 1, 4], [2], [3]]
    assert list(figures["inputs"]) == ["prm.name"]


@pytest.mark.parametrize(("name", "winner"), [("task shop.buy", None), ("device.name", None), ("prm.name", "ssma")])
def test_other_tasks_are_another_evaluation_set(study, compare, name, winner):
    for run in Path("study").glob("*/*"):
        made_from(run, {"inputs": {name: run.parent.name}})
    figures, _ = compare()
    assert figures["winner"] == winner and (winner or name in figures["no_winner_because"])


def test_an_accepted_change_is_marked(study, compare, shown):
    for run in Path("study").glob("*/*"):
        made_from(run, {"inputs": {"task a": "1"}}, {"inputs": {"task a": "2"}, "iteration": 1, "changed": ["task a"]})
        change_rows(run, lambda row: row | {"inputs/changed": 1} if row["iteration"] == 2 else row)
    assert "changed during training" in compare()[0]["no_winner_because"]
    text, page, table = shown()
    assert all("ssma, seed 0: task a changed after iteration 1" in each for each in (text, page))
    assert 'class="changed"' in page and "ssma,0,inputs/changed,device_steps,100,1" in table


@pytest.mark.parametrize(
    ("other", "used"),
    [
        ({}, True),
        ({"split": "validation"}, False),
        ({"iteration": 1}, False),
        ({"settings": {"eval.episodes": 3}}, False),
    ],
)
def test_a_stored_evaluation_stands_in_for_the_final_test(compare, other, used):
    run = write_run("study/ssma/seed-0", "ssma", 0, 100)
    change(run / "summary.json", end=None)
    for age, success in enumerate([0.7, 0.1]):
        (path := run / f"evaluations/{age}/report.json").parent.mkdir(parents=True)
        end = {"success": success, "episodes": 10}
        own = {"version": 1, "split": "test", "iteration": 2, "settings": {"seed": 5}, "templates": {"a": end}}
        path.write_text(json.dumps(end | own | other))
        os.utime(path, (9 - age, 9 - age))
    ssma = compare()[1]["ssma"]
    assert (ssma["test_success"]["value"], list(ssma["tasks"])) == ((0.7, ["a"]) if used else (None, []))


@pytest.mark.parametrize(
    ("goals", "note"),
    [([], "(a), with other goals and parameters."), (["a"], "For a, a goal may repeat word for word.")],
)
def test_a_benchmarks_overlap_is_stated_and_its_one_instance_templates_are_given_apart(shown, goals, note):
    run, end = write_run("study/ssma/seed-0", "ssma", 0, 100), {"success": 1, "episodes": 1}
    splits = {"train": end, "one_instance": end | {"success": 0.25}}
    change(run / "summary.json", end=end | {"splits": splits, "overlap": {"templates": ["a"], "goals": goals}})
    assert all(note in each and "train 100.0%, one_instance 25.0%" in each for each in shown()[:2])


def test_figures_on_trained_tasks_say_so(shown):
    run, end = write_run("study/ssma/seed-0", "ssma", 0, 100), {"success": 1, "episodes": 1}
    overlap = {"templates": ["a", "b"], "tasks": ["b"]}
    change(run / "summary.json", end=end | {"templates": dict.fromkeys("abc", end), "overlap": overlap})
    text, page, _ = shown()
    assert all("trained on (a, b). For b, they are the very same tasks." in each for each in (text, page))
    assert page.count("trained on, with other seeds") == page.count("same tasks as in training") == 1


def test_stages_show_their_faults_and_refuse_a_race(shown, capsys):
    run = write_run("study/ssma/seed-0", "ssma", 0, 100, continual={"order": ["a"]})
    (run / "stages").mkdir()
    test = {"success": 0.5, "best_case": 0.75, "episodes": 3, "faults": 1, "overlap": {"templates": ["x"], "tasks": []}}
    (run / "continual.json").write_text(json.dumps({"version": 1, "stages": ["a"], "tests": [[test], [test]]}))
    text, page, table = shown()
    assert all("1 faulted, at best 75.0%" in each and "trained on (x)" in each for each in (text, page))
    assert "ssma,0,best_case,1,a,0.75" in table and shown()
    for flag in ("--target=0.5", "--subject=ssma", "--latency=2", "--devices=2", "--label-steps=5"):
        assert main(["compare", "study", flag]) == 2 and flag.partition("=")[0] in capsys.readouterr().err


def test_no_credential_in_an_older_runs_arguments_is_shown(shown, compare):
    args = {
        "endpoint": "https://bob:SECRET@judge.invalid/v1",
        "hook": "https://judge.invalid/SECRET?sig=SECRET",
        "headers": {"X-Custom": "SECRET"},
        "password": "SECRET",
        "deep": [{"Credentials": {"user": "SECRET"}}],
        "words": ["--pass", "SECRET"],
        "command": "curl -u bob:SECRET",
        "x": "sk-SECRET",
        "y": "SECRET0123456789abcdef",
        "style": "terse",
    }
    write_run("study/a-0", "ssma", 0, 100, prm={"parts": [{"name": "my.py:f", "args": args}]}, device={"args": args})
    write_run("study/a-1", "ssma", 0, 100)
    write_run("study/a-2", "ppo", 0, 100)
    everything = "".join([*shown(), json.dumps(compare()[0])])
    assert "SECRET" not in everything and "terse" in everything


@pytest.mark.parametrize("kind", ["csv", "html", "pdf"])
def test_only_an_earlier_comparison_is_replaced(capsys, kind):
    run = write_run("run", "ssma", 0, 100)
    Path(f"mine.{kind}").write_text("%PDF my own")
    Path(f"link.{kind}").symlink_to("run/metrics.jsonl")
    for name in ("run/metrics.jsonl", f"mine.{kind}", f"link.{kind}"):
        before = Path(name).read_bytes()
        assert main(["compare", "run", f"--{kind}", name]) == 2 and Path(name).read_bytes() == before
    assert main(["compare", "run", f"--{kind}", "run/split.json"]) == 2 and not (run / "split.json").exists()
    assert [main(["compare", "run", f"--{kind}", f"run/out.{kind}"]) for _ in range(2)] == [0, 0]


def test_a_studys_own_options_hold_unless_a_flag_overrides_them(study, compare, capsys):
    command = "python -m coach.compare study --target=0.4"
    Path("study/comparison.json").write_text(json.dumps({"version": 1, "command": command}, indent=2))
    assert compare()[0]["target"] == 0.4  # as earlier studies left it
    write_options(Path("study"), ComparisonOptions(target=0.5, label_steps=7, subject="grpo"))
    figures, _ = compare()
    assert (figures["target"], figures["target_source"], figures["subject"]) == (0.5, "the study's", "grpo")
    figures, _ = compare("study/ssma", "study/ppo", "--target", 0.7)
    assert (figures["target"], figures["subject"], figures["with_labels"]["label_steps"]) == (0.7, "ssma", 7)
    assert compare("study", "--label-steps", 0)[0]["with_labels"] is None
    write_run("other/a/seed-9", "ssma", 9, 100)
    write_options(Path("other"), ComparisonOptions(target=0.6))
    assert main(["compare", "study", "other"]) == 2 and "Choose one with --target" in capsys.readouterr().err


def test_a_studys_arms_stay_apart(compare):
    for name, every in (("often", 1), ("seldom", 9)):
        write_arm(name, "ssma", [100], eval={"every": every})
        Path(f"study/{name}/seed-0.yaml").touch()
    assert list(compare()[1]) == ["often", "seldom"]


def test_comparing_needs_no_torch(study):
    code = "import sys; from coach.cli import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, "compare", "study", "--html", "page.html"], check=True)


def test_the_page_in_a_browser(study, chromium):
    api = pytest.importorskip("playwright.sync_api")
    write_arm("<script>alert(2)", "ssma", [100], task=SCRIPT, format={"args": {SCRIPT: SCRIPT}})
    assert main(["compare", "study", "--html", "page.html", "--subject", "<script>alert(2)"]) == 0
    url, requests, problems = Path("page.html").resolve().as_uri(), [], []
    with api.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page(offline=True)
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.goto(url)
        assert page.inner_text("h1") == "<script>alert(2) against ppo" and page.locator("script").count() == 1
        assert SCRIPT in page.inner_text(".heat") and SCRIPT in page.inner_text(".keys")
        page.get_by_role("button", name="grpo").first.click()
        assert page.locator("svg g.on title").all_text_contents() == ["grpo", "grpo"]
    assert requests == [url] and not problems


def test_provenance_keeps_every_entry_and_no_path(tmp_path):
    run, model = Run(tmp_path), tmp_path / "weights"
    model.mkdir()
    (model / "model.safetensors").write_bytes(b"one")
    record_provenance(run, str(model))
    record_provenance(run, str(model))
    (model / "model.safetensors").write_bytes(b"two")
    (model / "critic").mkdir()
    record_provenance(run, str(model))
    first, second = read_provenance(run)
    assert first["model"]["revision"] != second["model"]["revision"] and first["source"] == second["source"]
    assert (first["model"]["critic"], second["model"]["critic"]) == (False, True) and first["libraries"]["torch"]
    assert str(tmp_path) not in (tmp_path / "provenance.json").read_text()


def test_provenance_finds_a_hub_commit_in_the_cache(tmp_path, monkeypatch):
    repository, commit = tmp_path / "hub" / "models--lab--agent", "a" * 40
    for path, text in ((f"snapshots/{commit}/config.json", "{}"), ("refs/main", commit)):
        (repository / path).parent.mkdir(parents=True)
        (repository / path).write_text(text)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(repository.parent))
    for name in ("lab/agent", "lab/absent"):
        record_provenance(Run(tmp_path), name)
    assert [entry["model"]["revision"] for entry in read_provenance(Run(tmp_path))] == [commit, None]


def test_runs_in_different_folders_keep_their_own_names_and_an_algorithm_names_its_arm(compare):
    folders = write_run("alice/first", "ssma", 0, 100), write_run("bob/second", "ppo", 0, 200)
    figures, arms = compare(*folders, "--subject", "PPO")
    assert (figures["subject"], set(arms)) == ("second", {"first", "second"})
    assert set(compare(write_run("a/run", "ssma", 0, 100), write_run("b/run", "ppo", 0, 200))[1]) == {"a", "b"}
