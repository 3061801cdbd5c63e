import logging
import math
from itertools import product

import pytest
import torch
from helpers import phone_state, read_metrics, train
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageFilter

from coach.algorithms.config import DensePPOConfig
from coach.algorithms.grpo import among_equal_screens
from coach.recipe.loading import SHIPPED, load_recipe
from critic.neighbours import Neighbour, Neighbourhood, WithNeighbour, find_neighbours
from critic.returns import gae, two_channel_gae
from critic.targets import terminal_reward
from rollout import Candidate, Episode, InputError, Outcome, Screen, Step, Task
from rollout.types import Group

DENSE = "algorithm.name=dense-ppo"
LLM = ("judge.name=llm", "judge.args={base_url: 'http://127.0.0.1:1', model: m}")


def test_two_channels_on_paper():
    # Terminal TD errors: 0.25, 0.25. Dense: 0.2 + 0.5 * 0.2 - 0.1 = 0.2, and -0.2 - 0.2 = -0.4.
    values = torch.tensor([[0.5, 0.1], [0.75, 0.2]])
    advantages = two_channel_gae(torch.tensor([0.2, -0.2]), 1, values, dense_gamma=0.5, lam=0.5)
    torch.testing.assert_close(advantages, torch.tensor([[0.375, 0.1], [0.25, -0.4]]))


@given(st.lists(st.tuples(st.floats(-1, 1), st.floats(-1, 1)), min_size=1, max_size=20), st.floats(0, 1))
def test_gae_with_a_whole_trace_is_the_return_less_the_value(pairs, gamma):
    rewards, values = torch.tensor(pairs).unbind(dim=1)
    returns = [sum(gamma**k * r for k, r in enumerate(rewards[t:].tolist())) for t in range(len(pairs))]
    torch.testing.assert_close(gae(rewards, values, gamma, 1), torch.tensor(returns) - values, atol=1e-4, rtol=0)


def test_an_unscored_step_is_neither_good_nor_bad():
    assert gae(torch.tensor([math.nan, 1]), torch.tensor([0.75, 0.5]), gamma=1, lam=0).tolist() == [0, 0.5]


def first_return(options, verdicts, terminal):
    dense = torch.tensor([options.approved if verdict else options.rejected for verdict in verdicts])
    return float(two_channel_gae(dense, terminal, torch.zeros(len(dense), 2), options.dense_gamma, 1)[0].sum())


def test_under_the_shipped_rewards_a_padded_failure_never_outscores_a_success():
    shipped = [load_recipe(path) for path in SHIPPED.glob("*.yaml")]
    recipes = [load_recipe("phone", [DENSE]), *(r for r in shipped if isinstance(r.algorithm, DensePPOConfig))]
    patterns = [*(each for n in range(1, 7) for each in product((0, 1), repeat=n)), [1] * 500, [0] * 500]
    assert len(recipes) > 1
    for recipe in recipes:
        failures, successes = ([first_return(recipe.algorithm, each, end) for each in patterns] for end in (0, 1))
        assert max(failures) < min(successes)
        assert not list(recipe.algorithm.warnings(recipe, 500))


@pytest.mark.parametrize(
    "overrides",
    [
        [DENSE, "algorithm.approved=0.4"],
        [DENSE, "algorithm.dense_gamma=1"],
        [DENSE, *LLM, "judge.args.rewards={blocked_complete: 0.5}"],
        ["algorithm.returns=paper"],
    ],
)
def test_rewards_that_allow_it_get_a_warning(overrides):
    recipe = load_recipe("phone", overrides)
    assert "padded with approved steps" in " ".join(recipe.algorithm.warnings(recipe, 20))


def test_training_gives_that_warning(tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        train(tmp_path, DENSE, "algorithm.approved=1", "budget.iterations=0")
    assert "can return 1.99, and a success as little as 0.60" in caplog.text


def test_a_verdict_earns_its_mapped_reward_and_a_partial_score_nothing():
    def reward(outcome):
        return terminal_reward(Episode(Task("t", 0), (), "finished", outcome))

    assert [reward(Outcome(0.1, verdict="blocked_complete")), reward(Outcome(0.5)), reward(Outcome(1))] == [0.1, 0, 1]


@given(st.lists(st.tuples(st.integers(0, 2), st.lists(st.sampled_from([0, 1, 7, 2**63, 2**64 - 1]), min_size=1))))
def test_a_neighbour_is_the_nearest_step_of_another_episode_of_the_task(episodes):
    steps = [(task, e, t, value) for e, (task, own) in enumerate(episodes) for t, value in enumerate(own)]
    found, distances = find_neighbours([task for task, _ in episodes], [own for _, own in episodes])
    for (task, episode, time, value), row, distance in zip(steps, found, distances, strict=True):
        others = {
            index: ((value ^ theirs).bit_count(), abs(time - t))
            for index, (other, e, t, theirs) in enumerate(steps)
            if other == task and e != episode
        }
        assert (others[row], distance) == (min(others.values()), others[row][0]) if others else row == -1


def test_a_blurred_screen_hashes_nearer_than_another():
    one, other, hashes = phone_state(seed=0).screen, phone_state(seed=1).screen, Neighbourhood(embed=None).hash
    blurred = Screen.of(one.image().filter(ImageFilter.BoxBlur(1)))
    assert (hashes(one) ^ hashes(blurred)).bit_count() < 5 < (hashes(one) ^ hashes(other)).bit_count()


def test_the_critic_reads_the_neighbours_embedding_return_and_distance(make_agent):
    critic = make_agent("algorithm.name=gigppo", "prm.name=examples/custom_prm.py:AvoidRepeats").scorers["critic"]
    plain = Group(phone_state(), (Candidate("", None),))
    (own,) = critic.embed([plain])
    near = [None, (own, 0, 0), (own, 1, 0), (own, 0, 0.5), (-own, 0, 0)]
    near = [each and Neighbour(each[0], torch.tensor([each[1]]).float(), each[2]) for each in near]
    alone, *values = map(float, critic.score([plain, *(WithNeighbour(plain.state, plain.candidates, n) for n in near)]))
    assert values[0] == pytest.approx(alone, abs=1e-6) and values[2] > values[1]
    assert len({round(value, 5) for value in values}) == 5


def test_gigpo_compares_steps_from_the_same_screen_of_the_same_task(make_agent):
    a, b, c = (phone_state(seed=seed) for seed in range(3))

    def episode(task, success, *states):
        return Episode(
            Task("t", task), tuple(Step(s, (Candidate("", None),)) for s in states), "finished", Outcome(success)
        )

    by_step = among_equal_screens([episode(0, 1, a, b), episode(0, 0, a, c), episode(1, 0, b)], gamma=0.95)
    assert by_step.tolist() == pytest.approx([1, 0, -1, 0, 0], abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        [DENSE],
        ["algorithm.name=gigppo", "algorithm.group=2"],
        ["algorithm.returns=paper"],
    ],
)
def test_the_critic_warms_up_alone_and_a_resumed_run_is_the_same(tmp_path, overrides):
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    for folder, iterations in ((whole, 2), (parts, 1), (parts, 2)):
        train(folder, *overrides, "critic.warmup=1", f"budget.iterations={iterations}")
    _, first, second = read_metrics(whole)
    assert first["critic/grad_norm"] > 0 and "actor/grad_norm" not in first and second["actor/grad_norm"] > 0
    assert second.get("critic/with_neighbour") == (1 if "algorithm.name=gigppo" in overrides else None)
    for role in ("actor", "critic"):
        saved = [(folder / "checkpoints/000002" / f"{role}.safetensors").read_bytes() for folder in (whole, parts)]
        assert saved[0] == saved[1]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([DENSE, "prm.name=none"], "come from a PRM"),
        ([DENSE, "algorithm.approved=-1"], "would earn more"),
        (["algorithm.neighbours=true"], "has been removed"),
    ],
)
def test_recipes_that_cannot_work_are_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        load_recipe("phone", overrides)
