import shutil

import pytest
import yaml
from helpers import TESTS, train

from coach import api
from coach.recipe.loading import dump_recipe, load_recipe
from coach.storage.resuming import check_run, continuing
from coach.storage.runs import Run
from rollout import InputError
from rollout.credentials.references import LENT, resolve_references

PRM = "def mine(state, candidates, password):\n    assert password == {!r}\n    return [1.0] * len(candidates)\n"


@pytest.fixture(autouse=True)
def nothing_lent():
    yield
    LENT.clear()


def stored_recipe(folder, **sections):
    recipe = yaml.safe_load((TESTS / "stored/v1/ssma/recipe.yaml").read_text())
    recipe |= {name: recipe[name] | section for name, section in sections.items()}
    folder.mkdir(exist_ok=True)
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    return folder / "recipe.yaml"


@pytest.mark.parametrize(
    "override",
    [
        "prm.args.password=SECRET1",
        "prm.args.endpoint=https://bob:SECRET1@judge.invalid/v1",
        "prm.args.headers={Authorization: Bearer SECRET1}",
        "prm.parts=[learned, {name: a.py:b, Args: {token: SECRET1}}]",
        "device.args={url: 'http://127.0.0.1/?key=SECRET1'}",
        "format.args.api_key=SECRET1",
        "grounder.routes.tap={name: a.py:b, args: {secret: SECRET1}}",
        "algorithm.args.wandb_token=SECRET1",
        "stages.shop.algorithm.args={db: {password: SECRET1}}",
        "judge.args.request={api_key: SECRET1}",
        "sglang.command=env HF_TOKEN=SECRET1 sglang serve",
    ],
)
def test_a_credential_is_refused_unquoted_in_an_override_and_in_a_file(tmp_path, override):
    (tmp_path / "mine.yaml").write_text("extends: phone\n" + override.replace("=", ": ", 1))
    for arguments in (("phone", [override]), (tmp_path / "mine.yaml",)):
        with pytest.raises(InputError, match="holds a secret") as refusal:
            load_recipe(*arguments)
        assert "SECRET1" not in str(refusal.value)


@pytest.mark.parametrize(
    "overrides",
    [
        ["prm.args.password:SECRET1"],
        ["prm.args={password: SECRET1"],
        ["prm.password=SECRET1"],
        ["prm.args.password=SECRET1", "prm.args.password=${LATER}"],
    ],
)
def test_a_mistyped_credential_is_not_quoted_either(overrides):
    with pytest.raises(InputError) as refusal:
        load_recipe("phone", overrides)
    assert "SECRET1" not in str(refusal.value)


def test_a_reference_reaches_the_plug_in_and_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_PASSWORD", secret := "in-the-environment")
    (tmp_path / "my.py").write_text(PRM.format(secret))
    run = tmp_path / "run"
    train(run, f"prm.name={tmp_path}/my.py:mine", "prm.args.password=${MY_PASSWORD}", "budget.iterations=1")
    assert load_recipe(run / "recipe.yaml").prm.args == {"password": "${MY_PASSWORD}"}
    assert not [path for path in run.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]


def test_a_stored_run_with_a_credential_resumes_and_then_stores_only_its_name(tmp_path, caplog):
    (tmp_path / "my.py").write_text(PRM.format("stored-long-ago"))
    run = shutil.copytree(TESTS / "stored/v1/ssma", tmp_path / "run")
    file = stored_recipe(run, prm={"name": f"{tmp_path}/my.py:mine", "args": {"password": "stored-long-ago"}})
    assert api.train(file, ["budget.iterations=3"], out=run)["finished"]
    assert "Export it as PRM_PASSWORD" in caplog.text and "long-ago" not in file.read_text() + caplog.text


def test_two_stored_runs_each_keep_their_own_credentials(tmp_path):
    given = [{"url": f"https://bob:SECRET{n}@judge.invalid", "h": {"Cookie": f"a=SECRET{n}"}} for n in (7, 8)]
    files = [stored_recipe(tmp_path / str(n), prm={"name": "a:b", "args": args}) for n, args in enumerate(given)]
    recipes = list(map(load_recipe, files))
    assert [resolve_references("prm", recipe.prm.args) for recipe in recipes] == given
    assert "SECRET" not in "".join(map(dump_recipe, recipes))


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ({}, {"blocked_complete": 1}),
        ({"rewards": {"fail": 0.1}}, {"fail": 0.1, "blocked_complete": 1}),
        ({"rewards": {"blocked_complete": 0.2}}, {"blocked_complete": 0.2}),
    ],
)
def test_a_stored_judge_keeps_the_rewards_that_it_began_with(tmp_path, given, kept):
    llm = {"name": "llm", "args": {"model": "m", **given}}
    recipe = load_recipe(stored_recipe(tmp_path, judge=llm, grader=llm))
    assert recipe.judge.args["rewards"] == kept and recipe.grader.args == llm["args"]


def test_its_first_command_resumes_with_those_rewards_and_grades_by_todays(tmp_path):
    (tmp_path / "checkpoints/000000").mkdir(parents=True)
    file = stored_recipe(tmp_path, judge={"name": "llm", "args": {"model": "m"}})
    today = load_recipe(file, ["version=3", "judge.args={model: m}"])
    check_run(Run(tmp_path), today)
    resumed = continuing(Run(tmp_path), today)
    assert resumed.judge.args["rewards"] == {"blocked_complete": 1}
    assert not resumed.grading[0].args["rewards"] and not load_recipe(file).grading[0].args["rewards"]


def test_an_algorithm_gets_the_value_of_a_reference(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "for-the-algorithm")
    (tmp_path / "my.py").write_text("def mine(episodes, toolkit, token):\n    raise ValueError(len(token), token)\n")
    with pytest.raises(InputError, match=r"17, '\(hidden\)'"):
        train(tmp_path / "run", f"algorithm.name={tmp_path}/my.py:mine", "algorithm.args.token=${MY_TOKEN}")
