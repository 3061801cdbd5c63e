import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from critic.ridge import earned_trust, fit_ridge


def noise(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def numbered(lengths):
    return torch.repeat_interleave(torch.tensor(lengths))


@given(st.lists(st.integers(1, 5), min_size=2, max_size=6), st.integers(1, 20), st.integers(0, 99))
def test_held_out_weights_are_those_of_a_fit_without_the_episode(lengths, width, seed):
    episodes, features, targets = numbered(lengths), noise(seed, sum(lengths), width), noise(seed + 1, sum(lengths))

    def plain(rows):
        own = features[rows].double()
        return torch.linalg.solve(own.T @ own + torch.eye(width), own.T @ targets[rows].double()).float()

    weights, held_out = fit_ridge(features, targets, episodes, 1.0)
    assert_close(weights, plain(episodes >= 0), atol=1e-3, rtol=0)
    assert_close(held_out, torch.stack([plain(episodes != each) for each in range(len(lengths))]), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("slope", "trust"), [(-1, 0), (0, 0), (0.4, 0.4), (1, 1), (3, 1)])
def test_trust_is_the_slope_of_exact_predictions(slope, trust):
    predicted = noise(0, 40)
    assert earned_trust(predicted, slope * predicted + 7, numbered([4] * 10)) == pytest.approx(trust, abs=1e-4)


def test_an_episode_counts_once_however_many_steps_share_its_luck():
    predicted = noise(0, 12)
    actual = 0.8 * predicted + 0.5 * noise(1, 12)
    once = earned_trust(predicted, actual, numbered([1] * 12))
    repeated = earned_trust(predicted.repeat_interleave(20), actual.repeat_interleave(20), numbered([20] * 12))
    assert 0 < once < 1 and repeated == pytest.approx(once, abs=1e-4)
    assert earned_trust(predicted, predicted, numbered([6, 6])) == 0


def test_features_that_only_tell_episodes_apart_earn_little():
    episodes, trusts = numbered([8] * 24), []
    for seed in range(20):
        features = noise(seed, 24, 64)[episodes] + 0.3 * noise(seed + 100, len(episodes), 64)
        luck = noise(seed + 200, 24)[episodes]
        weights, held_out = fit_ridge(features, luck, episodes, 10.0)
        assert earned_trust(features @ weights, luck, episodes) > 0.9
        trusts.append(earned_trust((features * held_out[episodes]).sum(dim=1), luck, episodes))
    assert sum(trusts) / len(trusts) < 0.25 and trusts.count(0) > len(trusts) / 2
