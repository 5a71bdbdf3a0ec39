import math
import random

import pytest

from xlaflags.experiments.statistics import MIN_SAMPLES, Estimate, is_win

NOISES = {
    "mild": lambda rng: rng.lognormvariate(0, 0.05),
    "wild": lambda rng: rng.lognormvariate(0, 1),
    "spiky": lambda rng: rng.gauss(1, 0.02) * (10 if rng.random() < 0.15 else 1),
    "two speeds": lambda rng: rng.choice([1, 2]) * rng.gauss(1, 0.01),
}


def share_of_wins(noise, rounds, speedup):
    rng, wins = random.Random(rounds), 0
    for _ in range(1000):
        drift = [1 + 3 * step / rounds for step in range(rounds)]
        before = [load * noise(rng) for load in drift]
        wins += is_win(Estimate.gain(before, [load * noise(rng) / speedup for load in drift]))
    return wins / 1000


@pytest.mark.parametrize("rounds", [MIN_SAMPLES, 9, 17, 40])
@pytest.mark.parametrize("noise", NOISES)
def test_equal_candidates_win_in_fewer_than_one_run_of_twenty(noise, rounds):
    assert share_of_wins(NOISES[noise], rounds, speedup=1) < 0.05


def test_a_real_gain_wins_in_spite_of_drift_and_spikes():
    assert share_of_wins(NOISES["spiky"], 40, speedup=1.2) > 0.99


@pytest.mark.parametrize("count", [MIN_SAMPLES, 8, 9, 30, 100])
def test_the_interval_is_the_narrowest_that_covers_the_median_95_times_in_100(count):
    def coverage(skipped):
        return 1 - 2 * sum(math.comb(count, k) for k in range(skipped + 1)) / 2**count

    value, low, high = Estimate.of(range(count))
    assert value == (low + high) / 2 == (count - 1) / 2
    assert coverage(low) >= 0.95 > coverage(low + 1)
