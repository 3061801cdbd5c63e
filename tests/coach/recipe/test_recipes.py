import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coach.recipe.loading import SHIPPED, dump_recipe, load_recipe
from rollout import InputError

CLEAN = "extends: phone\nseed: 10\nactor:\n  lr: 0.00001\n  weight_decay: 0.5\ntasks:\n  train: [shop.buy, chat.*]\n"


def load(folder, text, *overrides):
    (folder / "mine.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_recipe(folder / "mine.yaml", overrides)


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_recipes_load_by_name_and_round_trip(path, tmp_path):
    assert load(tmp_path, dump_recipe(load_recipe(path.stem))) == load_recipe(path)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("phone", "PHONE"),
        CLEAN.replace("\n", "\r\n\r\n"),
        "# My run\n---\n" + CLEAN,
        CLEAN.replace("0.00001", "1e-5").replace("10", "1e1"),
        CLEAN.replace("0.00001", '"1E-5"').replace("10", "010"),
        CLEAN.replace("actor", "Actor").replace("weight_decay", "Weight-Decay").replace("extends", "EXTENDS"),
        CLEAN.replace("actor:\n  lr", "actor.lr").replace("  weight_decay", "actor.weight_decay"),
        CLEAN.replace("[shop.buy, chat.*]", "shop.buy, chat.*"),
        CLEAN + "critic:\n  # lr: 1\nalgorithm:\n  name: SSMA\n",
    ],
)
def test_files_as_people_save_them_mean_the_same(tmp_path, text):
    recipe = load(tmp_path, text)
    assert recipe == load(tmp_path, CLEAN)
    assert (recipe.seed, recipe.actor.lr, recipe.tasks.train) == (10, 1e-5, ["shop.buy", "chat.*"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("algorithm:\n  candidate: 4", r'mine.yaml:2: unknown key "algorithm.candidate". Did you mean "candidates"'),
        ("actor:\n  candidates: 4", r"mine.yaml:2: .* another section: algorithm.candidates"),
        ("algorithm: {slips: 0.1}", "It is for algorithm.name sft"),
        ("actr:\n  lr: 1", 'Did you mean "actor"'),
        ("device:\n  popups: 1", "go under device.args"),
        ("seed: 1\nseed: 2", r'mine.yaml:2: "seed" is repeated'),
        ("actor: {lr: 1}\nActor.LR: 2", r"mine.yaml:2: .* also set at .*mine.yaml:1"),
        ("seed: 1\nactor: {lr: fast}", r"mine.yaml:2: actor.lr is 'fast'. It should be a valid number"),
        ("actor: {lr: true}", "valid number"),
        ("actor: {lr: nan}", "finite"),
        ("actor:\n  lr: 0,5", "valid number"),
        ("actor: {lr: -1}\nbudget: {iterations: 1.5}", r"actor.lr.*\n.*budget.iterations"),
        ("algorithm: {name: dqn}", 'no algorithm "dqn". Choose from: .*ssma'),
        ("algorithm: {name: gpro}", 'Did you mean "grpo"'),
        ("algorithm: ssma", "such as algorithm.name"),
        ("algorithm: {name: sft, train_vision: yes}", "Set actor.tuning=full"),
        ("actor:\n\tlr: 1", "mine.yaml:2: is not valid YAML.*Replace the tab"),
        ("```yaml\nseed: 1\n```", "mine.yaml:1: .*Remove the lines of ```"),
        ("extends:\xa0phone\nseed: 1", "Replace the no-break space"),
        ("algorithm:\n  name:\n", 'mine.yaml:2: "algorithm.name" has no value'),
        ("", "holds no settings"),
        ("extends: mine.yaml", "circle"),
        ("extends: phon", r'mine.yaml:1: .* Did you mean "phone"'),
        ("version: 6", "format version 6"),
        ("collection.sampler_processes: 2", '"collection.sampler_processes" has been removed'),
        ("seed: !!python/object/apply:os.getpid []", "not a plain value"),
        ("seed: " + "[" * 5000, "limit of 20"),
        ("seed: &a [*a]", "limit"),
        (
            "a: &a [1,1,1,1,1,1]\n"
            + "".join(f"{b}: &{b} [{f'*{a},' * 9}]\n" for a, b in zip("abcdefg", "bcdefgh", strict=True)),
            "limit",
        ),
        ("#" * 300_000, "256 KB"),
        (b"# caf\xe9\nseed: 1", "Save it as UTF-8"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_mistakes_name_place_cause_and_fix(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


def test_overrides_win_and_null_restores_the_default(tmp_path):
    recipe = load(tmp_path, CLEAN, "seed=1", "seed=2", "actor.weight_decay=null", "prm=null", "device.args.popups=1e-1")
    assert (recipe.seed, recipe.actor.weight_decay, recipe.actor.lr) == (2, 0.01, 1e-5)
    assert recipe.prm.name == "online" and recipe.device.args == {"popups": 0.1}
    for text in ("seed", "seed=", "sede=null"):
        with pytest.raises(InputError, match=f'override "{text}"'):
            load(tmp_path, CLEAN, text)


def test_a_new_name_drops_what_its_section_inherited():
    assert load_recipe("phone", ["algorithm.slips=0.5", "algorithm.name=sft"]).algorithm.slips == 0.5
    assert load_recipe("phone", ["algorithm.name=ssma"]) == load_recipe("phone")
    assert load_recipe("miniwob", ["device.name=phone"]).device.args == {}


def test_paths_are_relative_to_the_recipe_that_holds_them(tmp_path):
    (tmp_path / "base").mkdir()
    (tmp_path / "base" / "parent.yaml").write_text("prm: {name: my.py:Mine, args: {topK: 1}}\nmodel: {name: ./weights}")
    recipe = load(tmp_path, "extends: base/parent.yaml")
    assert (recipe.prm.name, recipe.model.name) == (f"{tmp_path}/base/my.py:Mine", f"{tmp_path}/base/weights")
    assert recipe.prm.args == {"topK": 1}


WORDS = ["actor", "algorithm", "prm", "model", "name", "args", "lr", "extends", "seed", "null", "1e-5", "x.py:A"]
PIECES = [*WORDS, "0x", "&a", "*a", "<<", "!!int", *"~[]{},.?-'"]


@given(
    st.text(max_size=40) | st.lists(st.sampled_from([*PIECES, ": ", ": ", "\n", "\n  ", "="]), max_size=12).map("".join)
)
def test_any_text_loads_or_is_refused_cleanly(tmp_path_factory, text):
    folder = tmp_path_factory.getbasetemp()
    for file, overrides in (
        (text, []),
        (f"prm:\n  {text}", []),
        ("seed: 1", [text]),
        ("seed: 1", [f"model.name={text}"]),
    ):
        with contextlib.suppress(InputError):
            assert load(folder, file, *overrides).version in range(1, 6)


@pytest.mark.parametrize(
    ("override", "hint"),
    [
        ("cluster.rank=2", 'Did you mean "ranks"?'),
        ("sglang.address=x", 'Did you mean "addresses"?'),
        ("deepspeed.zero=2", "as in cluster.zero=2."),
    ],
)
def test_a_near_key_in_the_same_section_is_the_likeliest(override, hint):
    with pytest.raises(InputError) as error:
        load_recipe("phone", [override])
    assert str(error.value).endswith(hint)


def test_the_settings_that_a_new_model_drops_are_named(caplog):
    with caplog.at_level("INFO", "coach"):
        load_recipe("androidworld", ["model.name=my/copy", "model.micro_batch=1"])
    assert caplog.text.rstrip().endswith("add: model.device=cuda model.vision_cache_mb=8192")


def test_a_wireless_serial_with_a_space_stays_whole_in_a_list_typed_as_text():
    serial = "adb-R5CT (2)._adb-tls-connect._tcp"
    recipe = load_recipe("adb", [f"device.addresses=emulator-5554, {serial} emulator-5556"])
    assert recipe.device.addresses == ["emulator-5554", serial, "emulator-5556"]
