import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coach.comparison.curves import Curve, average, band
from coach.comparison.estimates import Cost, figure, least, median, ratio, resample
from coach.comparison.projection import Effort, break_even

few = settings(max_examples=15)
steps = st.lists(st.integers(1, 10_000), min_size=2, max_size=6)


def arm(*spent, name="a"):
    """A negative number is a run that ended there, short of the target."""
    return median([Cost(abs(each), each < 0) for each in spent], resample(len(spent), name)[:1001])


def curve(x, y):
    return Curve(np.array(x, dtype=float), np.array(y, dtype=float))


@pytest.mark.parametrize(
    ("spent", "value", "bound", "interval"),
    [
        # The least of three seeds is the median in 7 of 27 draws, so the interval is their range.
        ((100, 200, 600), 200, None, [100, 600]),
        ((100, 200, -600), 200, None, [100, None]),
        ((100, -3000, -3000), 3000, "over", [100, None]),
        ((-50, 200, 300), 200, "at_least", [50, None]),
        ((100, -300), 200, "over", [100, None]),
        ((100,), 100, None, None),
    ],
)
def test_a_median_is_a_bound_only_where_it_depends_on_a_censored_run(spent, value, bound, interval):
    found = figure(arm(*spent))
    assert (found.pop("range") is None) == (bound is None)
    assert found == {"value": value, "censored": bool(bound), "bound": bound, "interval": interval}


@few
@given(steps, steps, st.data())
def test_the_true_ratio_is_within_what_sparse_validations_claim(baseline, subject, data):
    def sparse(runs, name):
        gaps = [(data.draw(st.integers(0, each - 1)), data.draw(st.integers(each, 2 * each))) for each in runs]
        return median([Cost(after, floor=before) for before, after in gaps], resample(len(runs), name)[:1001])

    truth = ratio(arm(*baseline, name="b"), arm(*subject))
    seen = ratio(sparse(baseline, "b"), sparse(subject, "a"))
    assert seen["range"][0] <= truth["value"] <= (seen["range"][1] or math.inf)
    assert seen["interval"][0] <= truth["interval"][0] and truth["interval"][1] <= (seen["interval"][1] or math.inf)


def test_the_interval_leaves_out_the_rarest_draws():
    # The median of seven draws is the least seed with probability 1.0%, and one of the two least with 10.8%.
    assert figure(arm(1, 2, 3, 4, 5, 6, 7))["interval"] == [2, 6]


@pytest.mark.parametrize(
    ("baseline", "subject", "value", "bound", "interval"),
    [
        ((400, 600, 900), (100, 200, 300), 3, None, [400 / 300, 9]),
        ((-820, -820, -820), (200, 200, 200), 4.1, "at_least", [4.1, None]),
        ((100, 100, 100), (-400, -400, -400), 0.25, "at_most", [0, 0.25]),
        ((-100, -100), (-400, -400), None, "unknown", None),
        ((100, 100), (0, 0), None, None, None),
    ],
)
def test_ratios(baseline, subject, value, bound, interval):
    found = ratio(arm(*baseline, name="b"), arm(*subject))
    assert (found["value"], found["bound"]) == (value, bound)
    assert found["interval"] == (interval and pytest.approx(interval))


def test_the_best_baseline_is_chosen_again_in_each_draw():
    best = least([arm(100, 400, 2000), arm(500, 500, 500, name="b")])
    assert figure(best)["value"] == 400 and figure(best)["interval"] == [100, 500]


@few
@given(steps, steps, st.data())
def test_censoring_only_widens_what_is_claimed(baseline, subject, data):
    def cut(runs):
        return [data.draw(st.just(each) | st.integers(-each, -1)) for each in runs]

    truth = ratio(arm(*baseline, name="b"), arm(*subject))
    seen = ratio(arm(*cut(baseline), name="b"), arm(*cut(subject)))
    if seen["bound"] != "unknown":
        assert seen["bound"] == "at_most" or seen["value"] <= truth["value"]
        assert seen["bound"] == "at_least" or seen["value"] >= truth["value"]
        assert seen["interval"][0] <= truth["interval"][0]
        assert (seen["interval"][1] or math.inf) >= truth["interval"][1]


@few
@given(steps, steps)
def test_swapping_the_arms_inverts_the_ratio(one, other):
    one, other = arm(*one), arm(*other, name="b")
    there, back = ratio(one, other), ratio(other, one)
    assert there["interval"][0] <= there["value"] <= there["interval"][1]
    assert [there["value"], *there["interval"]] == pytest.approx(
        [1 / back["value"], *(1 / x for x in back["interval"][::-1])]
    )


def test_the_area_under_a_curve_stops_at_the_span():
    # 100 steps that average 0.2, then 50 that average 0.5.
    assert average(curve([0, 100, 200], [0, 0.4, 0.8]), 0, 150) == pytest.approx(0.3)
    with pytest.raises(ValueError, match="covers"):
        average(curve([0, 100], [0, 1]), 0, 150)


def test_a_band_counts_the_runs_that_it_holds_past_their_end():
    found = band([curve([0, 100], [0, 0.8]), curve([0, 200], [0, 0.4])], resample(2, "a"))
    assert found.x.tolist() == [0, 100, 200] and found.held.tolist() == [0, 0, 1]
    assert np.allclose([found.low, found.mean, found.high], [[0, 0.2, 0.4], [0, 0.5, 0.6], [0, 0.8, 0.8]])


@pytest.mark.parametrize(
    ("subject", "baselines", "devices", "expected"),
    [
        (Effort(400, 100), [Effort(100, 700)], 1, ("above", 0.5, False)),  # 400 + 100 L = 100 + 700 L
        (Effort(400, 100), [Effort(100, 700)], 8, ("above", 4, False)),
        (Effort(400, 100), [Effort(100, 700), Effort(200, 200)], 1, ("above", 2, False)),
        (Effort(400, 100), [Effort(100, 700, True)], 1, ("above", 0.5, True)),
        (Effort(100, 700), [Effort(400, 100)], 1, ("below", 0.5, False)),
        (Effort(100, 100), [Effort(400, 700, True)], 1, ("always", None, False)),
        (Effort(400, 700, True), [Effort(100, 100)], 1, ("never", None, False)),
        (Effort(100, 100, True), [Effort(400, 700)], 1, ("unknown", None, False)),
    ],
)
def test_break_even(subject, baselines, devices, expected):
    assert tuple(break_even([subject], [[each] for each in baselines], devices).values()) == expected
