import numpy as np
import pytest
from numpy.testing import assert_allclose

import latens as lt
from latens.robot import GridRobot


def robot_on(seed, **settings):
    free = np.random.default_rng(seed).random((14, 14)) > 0.25
    return GridRobot(free, slip=0.05, noise=0.05, **settings)


def joined(*runs):
    return np.vstack([run.observations for run in runs]), np.hstack([run.moves for run in runs])


@pytest.mark.parametrize("heading", [False, True])
def test_true_logs_fit_and_those_of_another_map_do_not(heading):
    robot, other = robot_on(0, heading=heading), robot_on(1, heading=heading)
    for seed in range(10):
        y, moves = joined(robot.sample(300, seed))
        assert other.check(y, moves).misfits
        assert robot.check(np.where(np.arange(4) == seed, np.nan, y), moves) == ([], [])


def test_jumps_and_a_failure_of_the_sensors_are_placed():
    robot = robot_on(0)
    y, moves = joined(*(robot.sample(150, seed) for seed in range(4)))
    y[450:] = 1 - y[450:]
    fit = robot.check(y, moves)
    assert_allclose(fit.restarts, [150, 300, 450], atol=5)
    assert fit.misfits == fit.restarts[-1:]


@pytest.mark.parametrize("verb", ["filter", "smooth", "viterbi"])
def test_a_restart_is_a_new_log_from_an_unknown_place(verb):
    free = robot_on(0)
    known = robot_on(0, start=tuple(free.map.cells[5]))
    y, moves = joined(known.sample(30, 0))
    whole = getattr(known, verb)(y, moves, restarts=[12])
    parts = getattr(known, verb)(y[:12], moves[:12]), getattr(free, verb)(y[12:], moves[12:])
    score = "log_prob" if verb == "viterbi" else "log_likelihood"
    assert getattr(whole, score) == pytest.approx(sum(getattr(own, score) for own in parts))
    if verb != "viterbi":
        assert_allclose(whole.probs, np.vstack([own.probs for own in parts]), atol=1e-10)
    with pytest.raises(lt.DataError, match="among the 30 steps"):
        getattr(known, verb)(y, moves, restarts=[30])
