import math

import pytest
from helpers import phone_state, read_metrics, train
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor
from torch.testing import assert_close

from coach.algorithms.base import Algorithm, build_algorithm
from coach.algorithms.labels import FilteredSFT
from coach.algorithms.objectives import centre, group_relative
from coach.recipe.loading import load_recipe
from coach.storage.scores import read_scores
from rollout import Back, Candidate, InputError, Outcome, Task
from rollout.store import EpisodeStore
from rollout.types import Episode, Step


def test_group_advantages_on_paper():
    advantages = group_relative(tensor([1.0, 1.0, 0.0, 1.0, 0.0]), tensor([0, 1, 0, 1, 2]))
    assert_close(advantages, tensor([1.0, 0.0, -1.0, 0.0, 0.0]))


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 3)), min_size=1, max_size=24))
def test_a_group_is_compared_only_with_itself(episodes):
    outcomes, groups = tensor([float(won) for won, _ in episodes]), tensor([group for _, group in episodes])
    advantages = group_relative(outcomes, groups)
    for group in groups.unique():
        own = outcomes[groups == group]
        assert_close(advantages[groups == group], (own - own.mean()) / (own.std(correction=0) + 1e-6))


def test_an_unscored_step_is_neither_praised_nor_blamed():
    assert centre(tensor([1.0, math.nan, 0.0])).tolist() == [0.5, 0.0, -0.5]
    assert centre(tensor([math.nan])).tolist() == [0.0]


def episode(seed, won, *texts):
    replies = [Candidate(text, None if text == "?" else Back(), (20, 2)) for text in texts]
    steps = tuple(Step(phone_state(seed=seed), (reply,)) for reply in replies)
    return Episode(Task("shop.buy", seed), steps, "finished", Outcome(float(won)))


class Approves:
    scores, reviews = True, False

    def read_ahead(self, groups):
        pass

    def score(self, groups):
        return [[float(candidate.text == "good") for candidate in group.candidates] for group in groups]


@pytest.fixture
def advantages(make_agent, monkeypatch):
    """What an algorithm makes of some episodes, if every screen is worth 0.5."""
    monkeypatch.setattr(Algorithm, "update_actor", lambda *_: {})

    def update(overrides, episodes, prm=None):
        agent = make_agent(*overrides)
        if critic := agent.scorers.get("critic"):
            monkeypatch.setattr(critic, "score", lambda groups: [tensor([0.5])] * len(groups))
        algorithm = build_algorithm(load_recipe("phone", [*overrides, "critic.warmup=0"]), agent, None, prm, None, {})
        return [scored.advantage for (scored,) in algorithm.update(episodes, 1).scores]

    return update


def test_ppo_is_gae_less_its_mean_plus_the_prm(advantages):
    ppo = ["algorithm.name=ppo", "algorithm.gamma=1", "algorithm.trace=0.5", "algorithm.prm_weight=3"]
    episodes = [episode(0, True, "good", "bad"), episode(1, False, "good", "bad")]
    assert advantages(ppo, episodes) == [0.25, 0.5, -0.25, -0.5]
    assert advantages(ppo, episodes, Approves()) == [1.75, -1.0, 1.25, -2.0]


def test_grpo_gives_every_valid_step_its_episodes_advantage(advantages):
    episodes = [episode(0, True, "a", "?", "b"), episode(1, True, "a"), episode(0, False, "a", "?")]
    assert advantages(["algorithm.name=grpo"], episodes) == [1, 0, 1, 0, -1, -1]


@pytest.mark.parametrize("name", ["ppo", "grpo"])
def test_the_name_alone_turns_a_recipe_into_its_baseline(tmp_path, name):
    summary = train(tmp_path, f"algorithm.name={name}", "tasks.max_steps=4")
    store, row = EpisodeStore(tmp_path / "episodes"), read_metrics(tmp_path)[-1]
    episodes, scores = store.read(2), read_scores(store, 2)[0]
    assert summary["candidates"] == sum(len(e.steps) for batch in (1, 2) for e in store.read(batch))
    assert row["actor/kl"] > 0 and 0 < row["prm/mean"] < 1 and ("critic/loss" in row) == (name == "ppo")
    assert [[step[0].text for step in scores[line]] for line in scores] == [
        [step.chosen.text for step in each.steps] for each in episodes
    ]
    if name == "grpo":  # four episodes round up to one group of eight, which do not all play alike
        assert len(episodes) == 8 and len({each.task for each in episodes}) == 1
        assert len({each.steps for each in episodes}) > 1


def test_imitating_labels_teaches_only_approved_actions(tmp_path, monkeypatch):
    pass
    from rollout.devices.phone import Phone

    taught, loss = [], FilteredSFT._loss
    monkeypatch.setattr(Phone, "approves", lambda phone, action: getattr(action, "y", 0) > 100)
    monkeypatch.setattr(FilteredSFT, "_loss", lambda self, groups: taught.extend(groups) or loss(self, groups))
    train(tmp_path, "algorithm.name=filtered", "budget.iterations=1")
    actions = [candidate.action for group in taught for candidate in group.candidates]
    assert actions and all(action.y > 100 for action in actions)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["algorithm.name=ppo", "eval.best_of=4"], "eval.best_of needs a Q-critic"),
        (["algorithm.critic=false", "audit.screens=4"], "audit.screens needs a Q-critic"),
        (["algorithm.residual=1"], "has been removed"),
        (["prm.labels=labels"], "only the online PRM"),
        (["algorithm.critic=false", "algorithm.resample=true", "prm.name=none"], "nothing would score candidates"),
        (["budget.success=0.9", "eval.episodes=0"], "measured by validation"),
        (["algorithm.name=grpo", "algorithm.candidates=4"], "It is for algorithm.name ssma"),
    ],
)
def test_settings_that_cannot_work_together_are_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        load_recipe("phone", overrides)
