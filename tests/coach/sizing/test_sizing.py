import json
import math
import re
import shlex
import shutil
import sys
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest
import torch
import transformers as hf
from helpers import NETWORK_CRITIC, ROOT, phone_state
from torch.utils.flop_counter import FlopCounterMode

from coach.agent.probes import Evidence
from coach.checks.preflight import _as_launched
from coach.cli import main
from coach.distributed.ranks import Ranks
from coach.recipe.loading import SHIPPED, load_recipe, start_chain
from coach.sizing import arithmetic, refusal
from coach.sizing.duration import estimate_duration
from coach.sizing.footprint import estimate_footprint
from coach.sizing.machine import GIB, Machine, find_machine
from coach.sizing.report import USUAL_SCREEN, describe, describe_needs
from coach.sizing.shape import read_shape
from coach.sizing.table import write_times
from coach.sizing.workload import Workload, most_screens
from coach.storage.checkpoints import Progress, save_checkpoint
from rollout import InputError
from rollout.model.sketching import WIDTH
from rollout.model.source import UNTRAINED, find_source

sys.path.append(str(ROOT / "benchmarks"))
gpu = import_module("gpu")

ROOMY = Machine(on_gpu=True, gpu=80 * GIB, main=1024 * GIB, disk=10_000 * GIB)
LANGUAGE = 7_615_616_512  # the published size of Qwen2.5-7B
FULL = (NETWORK_CRITIC, "actor.tuning=full", "critic.tuning=full")
UNTRUSTED = "algorithm={replay: 0, rounds: 1}"
EIGHT = "cluster.gpus=[0,1,2,3,4,5,6,7]"


@pytest.fixture(scope="module")
def seven_b(tmp_path_factory):
    """A folder with Qwen2.5-VL-7B's config alone."""
    folder = tmp_path_factory.mktemp("7b")
    gpu.model_config(gpu.Size(), {}).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def shape(seven_b):
    return read_shape(seven_b)


def needs(shape, *overrides, machine=ROOMY):
    return estimate_footprint(load_recipe("androidworld", overrides), shape, USUAL_SCREEN, machine)


def test_the_7b_shape_has_the_published_number_of_weights(shape):
    assert (shape.weights, shape.language) == (8_292_166_656, LANGUAGE)


@pytest.mark.parametrize("name", UNTRAINED)
def test_the_shape_counts_what_the_agent_really_holds(name, untrained, make_agent):
    shape, state = read_shape(str(untrained[name])), phone_state()
    agent = make_agent(NETWORK_CRITIC, "actor.tuning=full", "model.max_pixels=8192", model=name)
    trained = {role: sum(w.numel() for w in learner.weights.values()) for role, learner in agent.learners.items()}
    assert trained == {"actor": shape.language, "critic": 16 * shape.adapter + shape.hidden + 1}
    (prompt,) = agent.backbone.prompts([state])
    assert shape.own_layers == agent.backbone.own_layers
    assert agent.backbone.prompt_length(state) == pytest.approx(len(prompt.ids), abs=0 if shape.own_layers else 2)
    assert shape.image_tokens(state.screen.size, 8192) == agent.backbone.chat.image_length(state.screen.size)
    if shape.own_layers:
        (features,) = agent.backbone.features([state.screen]).values()
        limited, whole = (shape.image_tokens(state.screen.size, pixels) for pixels in (8192, None))
        assert limited == len(features.ids) < whole and len(features.embeddings) == shape.levels


@pytest.mark.parametrize(
    ("overrides", "actor", "optimizer", "offloaded"),  # bytes per weight of one role
    [
        ((), 4, 8, 0),
        (("cluster.zero=1",), 2, 12 / 8, 0),
        (("cluster.zero=3",), 2 / 8, 12 / 8, 0),
        (("cluster.zero=3", "cluster.machines=2"), 2 / 16, 12 / 16, 0),
        (("cluster.zero=2", "cluster.offload=optimizer"), 2, 0, 16),
        (("cluster.zero=3", "cluster.offload=all"), 0, 0, 18),
    ],
)
def test_zero_splits_and_offloads_by_stage(shape, overrides, actor, optimizer, offloaded):
    found = needs(shape, *FULL, EIGHT, *overrides)
    assert found.memory.held["actor"] == actor * LANGUAGE
    assert found.memory.held["optimizer"] == 2 * optimizer * LANGUAGE
    assert found.main["offloaded"] == 2 * offloaded * LANGUAGE


def test_the_prompt_follows_the_format_and_the_pixel_limit(shape):
    five, one = needs(shape).work, needs(shape, "format.args.screenshots=1").work
    assert (five.screenshots, one.screenshots, five.image) == (5, 1, 3307)  # the whole screen, at 28 x 28 a token
    assert needs(shape, "model.max_pixels=1270180").work.image == 1621
    assert 4096 < one.prompt - one.image < 4096 + 500  # the history's budget, and the instructions


def test_sglang_takes_its_share_only_of_a_gpu_that_also_trains(shape):
    apart, shared = (needs(shape, f"sglang={{gpus: [{n}], memory_share: 0.25}}") for n in (1, 0))
    assert shared.demands["gpu"].needed - apart.demands["gpu"].needed == pytest.approx(26 * GIB)  # with room to work
    assert apart.memory.held["sampler copy"] == 0 < needs(shape).memory.held["sampler copy"]


@pytest.mark.parametrize(
    ("overrides", "machine", "hint"),
    [
        ((), replace(ROOMY, gpu=40 * GIB), "model.micro_batch=1"),
        ((), replace(ROOMY, gpu=24 * GIB), "format.args.screenshots="),
        (("sglang.gpus=[0]",), ROOMY, "sglang.memory_share="),
        (("sglang={gpus: [1], memory_share: 0.1}",), ROOMY, "sglang.memory_share=0.25"),
        (FULL, replace(ROOMY, main=64 * GIB), "actor.tuning=lora"),
        (("actor.tuning=full", "collection.mode=lockstep"), ROOMY, "cluster.gpus="),
        (("actor.tuning=full", "collection.mode=lockstep"), ROOMY, "cluster.offload=optimizer"),
        ((), replace(ROOMY, disk=30 * GIB), "storage.episodes_gb=25"),
        ((), Machine(on_gpu=False, gpu=None, main=160 * GIB, disk=ROOMY.disk), "model.gradient_checkpointing=true"),
    ],
)
def test_every_suggestion_is_a_valid_command_line_that_fits(shape, overrides, machine, hint):
    def problems(*more):
        return describe(load_recipe("androidworld", [*overrides, *more]), shape, machine, Path("run"), None)[1]

    (problem,) = problems()
    assert hint in problem
    for line in problem.splitlines()[1:]:
        assert problems(*shlex.split(line.partition("  (")[0])) == []


def test_it_says_so_when_no_setting_helps(shape):
    _, (problem,) = describe(load_recipe("androidworld"), shape, replace(ROOMY, gpu=12 * GIB), Path("run"), None)
    assert "has 12.0 GiB. No setting makes it fit. Use a smaller model" in problem


def test_a_machine_without_a_gpu_says_what_size_is_needed(seven_b, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    table, problems = describe_needs(load_recipe("androidworld", ["budget.iterations=0"]), seven_b, tmp_path, None)
    assert "1080x2400 (assumed)" in table and "set cluster.gpu_memory_gb" in table
    assert not [problem for problem in problems if problem.startswith("memory")]
    assert find_machine(load_recipe("androidworld", ["cluster.gpu_memory_gb=24"]), tmp_path).gpu == 24 * GIB
    assert not find_machine(load_recipe("phone"), tmp_path).on_gpu


def test_a_checkpoint_is_as_large_as_estimated(make_agent, tmp_path):
    agent = make_agent("actor.tuning=full", model="tiny-phone")
    for learner in agent.learners.values():
        learner.optimizer.backward(lambda own=learner.weights: sum(weight.sum() for weight in own.values()))
        learner.optimizer.step(0.0, 0.0)
    recipe = load_recipe("phone", ["storage.keep_checkpoints=3"])  # with the best, and the one being written
    steps = most_screens(recipe, recipe.budget.iterations)
    agent.probes.evidence = Evidence(*map(torch.clone, (*torch.zeros(2, steps, WIDTH).half(), *torch.zeros(3, steps))))
    save_checkpoint(tmp_path, Progress(), agent.learners, keep=1, probes=agent.probes)
    files = estimate_footprint(recipe, read_shape("tiny-phone"), (96, 224), ROOMY).files
    written = sum(path.stat().st_size for path in tmp_path.rglob("*.safetensors"))
    assert files["checkpoints"] == pytest.approx(5 * written, rel=0.02)


def test_a_damaged_adapter_is_named(seven_b, tmp_path):
    hf.AutoConfig.from_pretrained(seven_b).save_pretrained(tmp_path)
    (tmp_path / "prm").mkdir()
    (tmp_path / "prm" / "adapter_config.json").write_text(json.dumps({}))
    with pytest.raises(InputError, match=r"prm/adapter_config\.json: gives no adapter rank"):
        read_shape(str(tmp_path))


def test_the_gpu_benchmark_runs_every_phase_in_about_the_estimated_memory(monkeypatch):
    monkeypatch.setattr(gpu, "SCREEN", (108, 240))
    size = gpu.Size(2, 2, 1, 32, 256, 1024, 1, 1, 16, 16)
    figures = gpu.measure(size, [*gpu.ON_CPU, "tasks.max_steps=1", "collection.max_tokens=3"])
    assert figures["candidates_scored_by_prm"] == 2 * 8
    assert all(norm > 0 for norm in figures["grad_norm"].values())
    assert {"vision", "sampling", "scoring", "update"} <= set(figures["seconds"])
    assert abs(figures["estimate_error"]) < 0.25


@pytest.mark.parametrize("tuning", ["lora", "full"])
def test_the_flop_count_matches_torchs(tuning, untrained, make_agent):
    name, replies = "untrained-qwen2-vl", [(5, 6, 7), (8, 9)]
    agent, shape = make_agent(f"actor.tuning={tuning}", model=name), read_shape(str(untrained[name]))
    prompts = agent.backbone.prompts([phone_state()])
    in_place = {torch.ops.aten.addmm_: lambda _, left, right, **__: 2 * left[0] * left[1] * right[1]}
    with FlopCounterMode(display=False, custom_mapping=in_place) as counter:
        agent.policy(prompts, [replies]).log_probs.sum().backward()
    counts = counter.get_flop_counts()["Global"]
    products = sum(count for operation, count in counts.items() if "attention" not in str(operation))
    ours = gpu.layer_flops(shape, len(prompts[0].ids), [3, 2], 16 if tuning == "lora" else None, actor=True)
    assert sum(ours) == pytest.approx(products, rel=0.002)
    # 6 pairs within a prompt of 3, in all layers but the last, and 4 + 5 from a reply of 2, in all four.
    assert gpu.attention_flops(shape, 3, [2]) == 4 * 128 * (3 * 6 + 4 * 9)


def test_the_recipe_for_one_24_gb_card_fits_it_only_in_four_bits(tmp_path):
    gpu.model_config(gpu.QWEN35_4B, {}).save_pretrained(tmp_path)
    shape, card = read_shape(str(tmp_path)), replace(ROOMY, gpu=22.5 * GIB)  # what an L4 or an A10 really has
    assert shape.weights == pytest.approx(4.54e9, rel=0.001) and shape.recurrent_layers == 24
    assert not describe(load_recipe("androidworld-24gb"), shape, card, tmp_path, None)[1]
    (problem,) = describe(load_recipe("androidworld-24gb", ["model.four_bit=false"]), shape, card, tmp_path, None)[1]
    assert "model.four_bit=true" in problem


def test_the_reference_is_a_copy_only_of_a_saved_adapter(shape):
    assert needs(shape, "actor.tuning=full").memory.held["reference copy"] == 0
    assert needs(replace(shape, saved={"actor": 16})).memory.held["reference copy"] == 2 * 16 * shape.adapter


def test_roles_that_act_on_replies_hold_keys_and_values_in_place_of_activations(shape):
    found = needs(shape, "actor.reply_only=true")
    assert found.memory.update["shared prompts"] == 2 * 2 * found.work.prompt * 57_344  # two screens, and their stack
    assert found.memory.peak < needs(shape).memory.peak - 15 * GIB
    older = needs(replace(shape, saved={"critic": 16}), NETWORK_CRITIC, "actor.reply_only=true")  # it reads the prompt
    assert older.memory.update["activations"] > 15 * GIB


def test_a_gpu_needs_room_to_sample_one_screen_and_features_make_way_in_main_memory(shape):
    assert needs(shape, "model.micro_batch=8").memory.sampling == needs(shape).memory.sampling
    assert needs(shape, UNTRUSTED).main["vision features"] == 2 * 16 * 30 * 3307 * 3584 * 2
    assert not needs(shape, machine=replace(ROOMY, main=4 * GIB)).demands["main"].excess


def test_sglang_holds_the_pixels_of_every_sample(shape):
    one = needs(shape, "sglang={gpus: [1], concurrency: 1}", "model.max_pixels=1270180").main["SGLang's pixels"]
    assert one == pytest.approx(9 * 76e6, rel=0.01)
    assert needs(shape, "sglang.gpus=[6,7]", "cluster.gpus=[0,1,2,3]").main["SGLang's pixels"] == 32 * GIB


CARDS = {24: 22.0, 80: 79.2, 141: 139.0}  # the GiB that they really have
HARDWARE = re.compile(r"# Hardware: (one|eight) (\d+) GB GPUs?, (\d+) GB of main memory and (\d+) GB of disk")
LAPTOP = Machine(on_gpu=False, gpu=None, main=16 * GIB, disk=30e9)
SMOL = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "vocab_size": 49280}
SMOL |= {"model_type": "llama", "num_attention_heads": 9, "num_key_value_heads": 3}
SMOL_VISION = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "patch_size": 16}
CONFIGS = {
    "ByteDance-Seed/UI-TARS-1.5-7B": lambda: gpu.model_config(gpu.Size(), {}),
    "Qwen/Qwen2.5-VL-3B-Instruct": lambda: gpu.model_config(gpu.Size(36, 16, 2, 128, 11008, 151936), {}),
    "Qwen/Qwen3.5-4B": lambda: gpu.model_config(gpu.QWEN35_4B, {}),
    "HuggingFaceTB/SmolLM2-135M-Instruct": lambda: hf.AutoConfig.for_model(**SMOL),
    "HuggingFaceTB/SmolVLM-256M-Instruct": lambda: hf.Idefics3Config(
        text_config=SMOL, vision_config=SMOL_VISION, scale_factor=4, pad_token_id=2
    ),
}


@pytest.mark.slow
def test_every_shipped_recipe_fits_the_hardware_that_it_names(untrained, tmp_path):
    @cache
    def shape_of(name):
        if name in CONFIGS:
            CONFIGS[name]().save_pretrained(tmp_path / name)
        return read_shape(str(tmp_path / name if name in CONFIGS else untrained.get(name, name)))

    misfits = {}
    for path in SHIPPED.glob("*.yaml"):
        recipe, machine, screen = load_recipe(path), LAPTOP, (192, 448)
        if named := HARDWARE.search(path.read_text()):
            machine, screen = Machine(True, CARDS[int(named[2])] * GIB, int(named[3]) * GIB, int(named[4]) * 1e9), None
            assert len({*recipe.cluster.gpus, *recipe.sglang.gpus} or {0}) == {"one": 1, "eight": 8}[named[1]]
        assert bool(named) == (recipe.model.device == "cuda"), path.name
        base = start_chain(recipe)[-1].model.name
        misfits[path.name] = describe(recipe, shape_of(base), machine, tmp_path, screen)[1]
    assert not {name: problems for name, problems in misfits.items() if problems}
    assert load_recipe("androidworld-paper").storage.checkpoint_every >= 10


@pytest.mark.parametrize(
    ("overrides", "machine", "refusal_says", "warns"),
    [
        ((), ROOMY, None, False),
        (("model.vision_cache_mb=512",), replace(ROOMY, gpu=48 * GIB), None, True),  # only at its worst
        (FULL, ROOMY, r"(?s)It fits with.*actor\.tuning=lora.*regardless, set cluster\.gpu_memory_gb", False),
        (("sglang.gpus=[0]",), ROOMY, r"sglang\.memory_share=", False),
        ((), replace(ROOMY, disk=30 * GIB), None, True),
        ((), replace(ROOMY, disk=GIB / 4), "--out run", False),
        ((), Machine(False, None, 16 * GIB, ROOMY.disk), "main memory(?!.*regardless)", False),
        ((), Machine(False, None, 16 * GIB, ROOMY.disk, swap=2000 * GIB), None, True),
    ],
)
def test_only_what_cannot_fit_is_refused(shape, caplog, overrides, machine, refusal_says, warns):
    problems = refusal.judge_fit(load_recipe("androidworld", overrides), shape, machine, Path("run"), USUAL_SCREEN)
    assert re.search(refusal_says, problems[0]) if refusal_says else not problems
    assert ("at its worst" in caplog.text) == warns


@pytest.mark.slow
def test_train_refuses_before_it_writes_and_a_larger_size_lets_it_start(tmp_path, monkeypatch, capsys):
    def small_gpu(recipe, folder, planning):
        return replace(ROOMY, gpu=(recipe.cluster.gpu_memory_gb or 0.001) * GIB)

    monkeypatch.setattr(refusal, "find_machine", small_gpu)
    monkeypatch.setattr(refusal, "TINY_WEIGHTS", 0)
    assert main(["train", "phone", "--out", str(tmp_path / "run")]) == 2
    assert refusal.ANYWAY in capsys.readouterr().err and not list(tmp_path.iterdir())
    assert not refusal.check_fit(load_recipe("phone", ["cluster.gpu_memory_gb=1000"]), "tiny-phone", tmp_path, None)


def test_small_files_do_not_make_a_model_tiny(tmp_path):
    shutil.copytree(find_source("tiny-phone").base, tmp_path / "model")
    config = json.loads((file := tmp_path / "model" / "config.json").read_text())
    config["text_config"] |= {"hidden_size": 2**17, "intermediate_size": 2**20}
    file.write_text(json.dumps(config))
    recipe = load_recipe("phone", ["model.device=cpu", "model.fresh_critic=true"])
    assert "main memory" in refusal.check_fit(recipe, str(file.parent), tmp_path, None)[0]


def test_a_tiny_model_on_a_cpu_is_not_estimated(tmp_path, monkeypatch):
    monkeypatch.setattr(refusal, "read_shape", None)
    assert not refusal.check_fit(load_recipe("phone", ["model.device=cpu"]), "tiny-phone", tmp_path, None)


def test_a_launchers_ranks_count_in_place_of_the_recipes(monkeypatch):
    monkeypatch.setattr(Ranks, "gather", lambda *_: [0] * 4 + [1] * 4)
    cluster = _as_launched(load_recipe("androidworld"), Ranks(size=8)).cluster
    assert (cluster.local_ranks, cluster.machines) == (4, 2)


def timed(shape, *overrides, machine=ROOMY, limit=None):
    return estimate_duration(load_recipe("androidworld", [UNTRUSTED, *overrides]), shape, USUAL_SCREEN, machine, limit)


def test_the_arithmetic_of_a_prompt_and_of_a_decoding_step(shape):
    work = Workload(5, 1621, 8600, 8, 1)
    assert arithmetic.prompt_flops(shape, work) == 8600 * (2 * 6_525_288_448 + 4 * 28 * 3584 * 4300)
    weights = 2 * (6_525_288_448 + 3584 * 152_064)
    assert arithmetic.decoding_bytes(shape, work, 8, 4, 2) == weights / 4 + 8608 * 57_344
    assert arithmetic.vision_flops(shape, work) == 6484 * (2 * 676_550_144 + 4 * 4 * 1280 * 6484)


@pytest.mark.parametrize("pixels", ["null", "1270180"])
@pytest.mark.parametrize("reply_only", ["false", "true"])
def test_the_docs_give_the_counted_minutes(shape, pixels, reply_only):
    settings = (f"model.max_pixels={pixels}", f"actor.reply_only={reply_only}")
    least, most = timed(shape, *settings), timed(shape, *settings, "algorithm={replay: null, rounds: null}")
    assert (
        f"| {least.models / 60:.0f} | {least.iteration / 60:.0f} | {most.iteration / 60:.0f} |"
        in (ROOT / "docs/cluster.md").read_text()
    )


def test_it_says_what_the_limit_will_be(shape):
    assert timed(shape).devices == 8 * 60 and "The GPU will be the limit" in write_times([timed(shape)])
    text = write_times([timed(shape, "device.count=1")])
    assert "The devices will be the limit" in text and re.search(r"The whole run +\d+ hours", text)
    assert "full trust" not in text and "full trust" in write_times([timed(shape, "algorithm.rounds=2")])
    assert all(each in text for each in ("400 TFLOPS", "H100", "20-step episodes", "100-token replies", "6 s a step"))


def test_time_follows_the_recipe_and_the_machine(shape):
    usual = timed(shape)
    assert timed(shape, "collection.mode=lockstep").iteration == usual.models + usual.devices
    assert timed(shape, "algorithm.replay=16").parts["update: actor"] == 2 * usual.parts["update: actor"]
    assert timed(shape, "cluster.gpus=[0,1]").parts["update: actor"] == usual.parts["update: actor"] / 2
    assert timed(shape, NETWORK_CRITIC, "critic.reply_only=false").models > 1.5 * usual.models
    assert timed(shape, "budget.device_steps=321").iterations == 2 and timed(shape, limit=8).steps == 8
    assert timed(shape, "budget.hours=2", "eval.episodes=0").iterations == math.ceil(7200 / usual.iteration)
    short = timed(shape, "budget.hours=2")  # it ends before any evaluation, which all comes after
    assert short.iterations == math.ceil(7200 / usual.iteration) and "Most of the run is eval" in write_times([short])
    assert timed(shape, "budget.hours=10").iterations == 20 and timed(shape, "budget.hours=99") == usual
    assert timed(shape, "eval.tests=none").evaluation == pytest.approx(usual.evaluation * 6 / 9)
    assert timed(shape, machine=replace(ROOMY, gpu_name="NVIDIA A100-SXM4-80GB")).rates.processor == "A100"


def test_the_time_of_online_stages_counts_their_rehearsal(seven_b, tmp_path):
    def hours(rehearse):
        recipe = load_recipe("phone-stages", [f"continual.rehearse={rehearse}"])
        text, _ = describe_needs(recipe, str(seven_b), tmp_path, None)
        return float(re.search(r"The whole run +([\d.]+) hours", text)[1])

    assert hours(True) > hours(False)
