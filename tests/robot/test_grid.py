import itertools
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

import latens as lt
from latens.robot import GridMap, GridRobot, grid_passes
from latens.robot.belief_kernels import LISTED

STEPS = {"north": (-1, 0), "east": (0, 1), "south": (1, 0), "west": (0, -1)}
SETTINGS = [
    {"heading": heading, "slip": slip, "noise": noise}
    for heading, slip, noise in itertools.product([False, True], [0, 0.2], [0, 0.1])
]
ROOM = ["#######", "#.....#", "#.##.##", "#....##", "#######"]


def written_out(robot):
    """Each move's matrix and each state's walls, a state at a time."""
    free = {tuple(cell) for cell in np.argwhere(robot.map.free).tolist()}
    states = [(cell, h) for cell in sorted(free) for h in range(4 if robot.heading else 1)]

    def beside(cell, direction):
        down, right = list(STEPS.values())[direction % 4]
        other = (cell[0] + down, cell[1] + right)
        return other if other in free else cell

    matrices = {move: np.eye(len(states)) * robot.slip for move in robot.moves}
    for i, (cell, h) in enumerate(states):
        ends = {name: (beside(cell, d), h) for d, name in enumerate(STEPS)} | {
            "stay": (cell, h),
            "forward": (beside(cell, h), h),
            "back": (beside(cell, h + 2), h),
            "right": (cell, (h + 1) % 4),
            "left": (cell, (h - 1) % 4),
        }
        for move, matrix in matrices.items():
            matrix[i, states.index(ends[move])] += 1 - robot.slip
    walls = [[beside(cell, h + d) == cell for d in range(4)] for cell, h in states]
    return matrices, np.array(walls)


def likelihoods(robot, walls, y):
    right = np.where(y[:, None] == walls, 1 - robot.noise, robot.noise)
    return np.where(np.isnan(y[:, None]), 1, right).prod(2)


def in_logarithms(robot, y, moves):
    """Filtered and smoothed probabilities, the log-likelihood and the best path's score."""
    matrices, walls = written_out(robot)
    with np.errstate(divide="ignore"):
        logs = {move: np.log(matrix) for move, matrix in matrices.items()}
        evidence = np.log(likelihoods(robot, walls, y))
        alpha = [best := np.log(robot.initial) + evidence[0]]
    beta = [np.zeros(len(walls))]
    for t in range(1, len(y)):
        alpha.append(np.logaddexp.reduce(alpha[-1][:, None] + logs[moves[t]]) + evidence[t])
        best = (best[:, None] + logs[moves[t]]).max(0) + evidence[t]
        beta.append(np.logaddexp.reduce(logs[moves[-t]] + evidence[-t] + beta[-1], 1))
    alpha, score = np.array(alpha), logsumexp(alpha[-1])
    filtered = np.exp(alpha - logsumexp(alpha, 1, keepdims=True))
    return filtered, np.exp(alpha + beta[::-1] - score), score, best.max()


def random_run(seed, settings, n_steps=30, most=11):
    rng = np.random.default_rng(seed)
    free = rng.random(rng.integers(1, most, 2)) < rng.uniform(0.3, 0.95)
    free.flat[rng.integers(free.size)] = True
    robot = GridRobot(GridMap(free, 0.5, (1, 2, 0.3)), **settings)
    moves = rng.choice(robot.moves, n_steps)
    y = robot.sample(n_steps, rng, moves).observations.astype(float)
    y[rng.random(y.shape) < 0.3] = y[rng.integers(n_steps)] = np.nan
    return robot, y, moves


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("seed", range(4))
def test_the_verbs_agree_with_dense_logarithms(seed, settings):
    robot, y, moves = random_run(seed, settings)
    filtered, smoothed, score, best = in_logarithms(robot, y, moves)
    points = robot.map.to_world(robot.cells_of(range(robot.n_states)))
    for result, probs in [(robot.filter(y, moves), filtered), (robot.smooth(y, moves), smoothed)]:
        assert_allclose(result.probs, probs, rtol=1e-9)
        assert result.log_likelihood == pytest.approx(score, abs=1e-9)
        assert_allclose(result.probability, probs.max(1), rtol=1e-9)
        assert_allclose(probs[range(len(y)), result.states], probs.max(1), rtol=1e-9)
        assert_allclose(result.means, probs @ points, atol=1e-9)
        squares = ((points - result.means[:, None]) ** 2).sum(2)
        assert_allclose(result.spread**2, (probs * squares).sum(1), atol=1e-9)
        assert_allclose(result.grid([3, -1, 3]), robot.to_grid(probs[[3, -1, 3]]), rtol=1e-9)
        assert_allclose(result.belief(), probs[-1], rtol=1e-9)
    path = robot.viterbi(y, moves)
    assert path.log_prob == pytest.approx(best, abs=1e-9)
    assert robot.hmm.log_joint(y, path.states, moves) == pytest.approx(best, abs=1e-9)


@pytest.mark.parametrize("heading", [False, True])
def test_against_every_path(heading):
    robot = GridRobot(["..", ".#"], heading=heading, slip=0.3, noise=0.2)
    run = robot.sample(4, rng=1)
    matrices, walls = written_out(robot)
    evidence = likelihoods(robot, walls, run.observations)
    paths = np.array(list(itertools.product(range(robot.n_states), repeat=4))).T
    weights = evidence[0, paths[0]] / robot.n_states
    for t in range(1, 4):
        weights *= matrices[run.moves[t]][paths[t - 1], paths[t]] * evidence[t, paths[t]]
    smoothed = robot.smooth(run.observations, run.moves)
    assert_allclose(smoothed.probs, [np.bincount(own, weights) / weights.sum() for own in paths])
    assert smoothed.log_likelihood == pytest.approx(np.log(weights.sum()))
    best = robot.viterbi(run.observations, run.moves)
    assert best.log_prob == pytest.approx(np.log(weights.max()))


@pytest.mark.parametrize("settings", SETTINGS[::3])
def test_it_equals_its_hmm_on_a_map_of_many_tiles(settings):
    free = np.random.default_rng(0).random((37, 45)) < 0.8
    free[8:22, 4:30] = False
    robot = GridRobot(free, **settings)
    run = robot.sample(120, rng=2)
    y, moves, hmm = run.observations, run.moves, robot.hmm
    assert isinstance(hmm, lt.HMM)
    assert_allclose(robot.filter(y, moves).probs, hmm.filter(y, moves).probs, 1e-9, 1e-290)
    assert_allclose(robot.smooth(y, moves).probs, hmm.smooth(y, moves).probs, 1e-9, 1e-290)
    assert_allclose(-robot.filter(y, moves).surprise, hmm.step_log_likelihoods(y, moves), 0, 1e-9)
    assert robot.viterbi(y, moves).log_prob == pytest.approx(hmm.viterbi(y, moves).log_prob)
    ahead = robot.forecast(y[:9], inputs=moves[:9], future_inputs=moves[9:14])
    expected = hmm.forecast(y[:9], 5, moves[:14]).probs
    assert_allclose(ahead.probs, expected, 1e-9, 1e-290)
    assert_allclose(ahead.observations, expected @ hmm.emission.probs, 1e-9)
    assert_array_equal(robot.forecast(y[:9], 5, moves[:14]).probs, ahead.probs)


def test_a_tracker_resumes_after_its_belief_has_become_a_list(tmp_path):
    robot = GridRobot(np.random.default_rng(0).random((20, 20)) < 0.8, noise=0.2)
    run, tracker = robot.sample(80, rng=0), lt.Tracker(robot)
    expected = robot.hmm.filter(run.observations, run.moves)
    for t, own in enumerate(zip(run.observations, run.moves, strict=True)):
        assert_allclose(tracker.step(*own).probs, expected.probs[t], 1e-9)
        if t == 50:
            assert tracker._filter._updates[-1].belief[0, LISTED]
            lt.save(tracker, tmp_path / "tracker.json")
            tracker = lt.load(tmp_path / "tracker.json")
    assert tracker.log_likelihood == pytest.approx(expected.log_likelihood)


def test_the_corridor_of_the_talk():
    robot = GridRobot(["#######", "#.....#", "#######"])
    assert_allclose(robot.filter(["NS"]).probs, [[0, 1 / 3, 1 / 3, 1 / 3, 0]])
    seen = robot.filter(["NS", "NS"], [None, "right"])
    assert_allclose(seen.belief(), [0, 0, 0.5, 0.5, 0])
    ahead = robot.forecast(["NS"], future_inputs="EE")
    assert_allclose(ahead.grid()[1], [0, 0, 0, 0, 1 / 3, 2 / 3, 0])
    assert robot.forecast(["NS"], future_inputs="right").cells.tolist() == [[1, 3]]
    assert ahead.to_frame()["ahead"].to_list() == [1, 2]


@pytest.mark.parametrize("slip", [0, 0.1])
def test_a_carried_off_robot_is_found_where_the_belief_was_far_below_1e_308(slip):
    robot = GridRobot(["..#.", "..##"], slip=slip, noise=0.01)
    in_the_room = GridRobot(robot.map, start=(0, 0)).sample(200, rng=0)
    y = np.vstack([in_the_room.observations, np.ones((300, 4))])
    moves = [*in_the_room.moves, *["north"] * 300]
    filtered, smoothed, score, _ = in_logarithms(robot, y, moves)
    assert filtered[199, 2] == 0
    assert filtered[-1, 2] > 0.999
    result, tracker = robot.filter(y, moves), lt.Tracker(robot)
    assert_allclose(result.probs, filtered, 1e-8, 1e-300)
    assert result.log_likelihood == pytest.approx(score, rel=1e-11)
    assert_allclose(robot.smooth(y, moves).probs, smoothed, 1e-8, 1e-300)
    assert [tracker.step(*own).cell for own in zip(y, moves, strict=True)][-1] == (0, 3)


@pytest.mark.parametrize("most_kept", [1, 4000])
def test_checkpoints_and_short_calls_change_nothing(most_kept, monkeypatch):
    robot, y, moves = random_run(0, SETTINGS[3], n_steps=101)
    verbs = (robot.filter, robot.smooth)
    whole, path = [verb(y, moves) for verb in verbs], robot.viterbi(y, moves)
    probs = [own.probs for own in whole]
    monkeypatch.setattr(grid_passes, "MOST_KEPT", most_kept)
    monkeypatch.setattr(grid_passes, "_NUMBERS_A_CALL", 3 * robot._tiles.width)
    for verb, own, expected in zip(verbs, whole, probs, strict=True):
        assert_array_equal(verb(y, moves).probs, expected)
        assert verb(y, moves).log_likelihood == own.log_likelihood
    assert_array_equal(robot.viterbi(y, moves).states, path.states)
    assert robot.viterbi(y, moves).log_prob == path.log_prob


def test_memory_does_not_grow_with_steps_times_cells(monkeypatch):
    robot = GridRobot(np.random.default_rng(0).random((100, 100)) < 0.9, slip=0.1, noise=0.1)
    run, belief = robot.sample(1500, rng=0), 8 * robot.n_states
    monkeypatch.setattr(grid_passes, "MOST_KEPT", 50 * robot.n_states)

    def track(y, moves):
        tracker = lt.Tracker(robot)
        for own in zip(y, moves, strict=True):
            tracker.step(*own)

    for verb, most in [(robot.filter, 12), (track, 8), (robot.smooth, 70), (robot.viterbi, 70)]:
        verb(run.observations[:9], run.moves[:9])
        tracemalloc.start()
        verb(run.observations, run.moves)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < most * belief


@pytest.mark.parametrize("settings", SETTINGS[::3])
@pytest.mark.parametrize("lag", [0, 3])
def test_a_tracker_equals_the_batch_verbs_and_resumes(settings, lag, tmp_path):
    robot, y, moves = random_run(5, settings, n_steps=14)
    tracker, estimates = lt.Tracker(robot, lag), []
    for t in range(len(y)):
        if t in (0, 2, 9):
            lt.save(tracker, tmp_path / "tracker.json")
            tracker = lt.load(tmp_path / "tracker.json")
        if t % 2:
            estimates.append(tracker.step(y[t], moves[t]))
        else:
            tracker.advance(moves[t])
            tracker.observe([*y[t, :2], None, None])
            estimates.append(tracker.observe([None, None, *y[t, 2:]]))
    batch = robot.filter(y, moves)
    assert_allclose([own.probs for own in estimates], batch.probs, 1e-9)
    assert_allclose([own.mean for own in estimates], batch.means, 1e-9)
    assert tracker.log_likelihood == pytest.approx(batch.log_likelihood)
    for t in range(lag, len(y)):
        hindsight = robot.smooth(y[: t + 1], moves[: t + 1])
        assert_allclose(estimates[t].smoothed, hindsight.belief(t - lag), 1e-9)
    assert_allclose(tracker.pending(), hindsight.probs[len(y) - lag :], 1e-9)
    tracker.advance(moves[1])
    tracker.advance(moves[2])
    ahead = robot.forecast(y, inputs=moves, future_inputs=moves[1:3])
    assert_allclose(tracker.observe(None).probs, ahead.belief(), 1e-9)


def test_impossible_evidence_names_the_step_and_leaves_a_tracker_whole():
    robot, y, moves = GridRobot(ROOM), ["NS", "NS", "NESW"], [None, "stay", "east"]
    assert robot.log_likelihood(y, moves) == -np.inf
    for verb in (robot.filter, robot.smooth, robot.viterbi):
        with pytest.raises(lt.ImpossibleEvidenceError, match=r"sequence 1, step 2.*noise or slip"):
            verb(lt.Sequences([y[:2], y], inputs=[moves[:2], moves]))
    tracker = lt.Tracker(robot)
    before = tracker.step("NS").probs
    with pytest.raises(lt.ImpossibleEvidenceError, match="step 1"):
        tracker.step("NESW", "east")
    with pytest.raises(lt.DataError, match="step 1: the move 'jump'"):
        tracker.step("NS", "jump")
    assert tracker.n_steps == 1
    assert_allclose(tracker.step(None, "stay").probs, before)


def test_several_sequences_are_independent():
    robot = GridRobot(ROOM, noise=0.1)
    runs = [robot.sample(n, rng=n) for n in (5, 0, 8)]
    data = lt.Sequences([run.observations for run in runs], inputs=[run.moves for run in runs])
    for verb in (robot.filter, robot.smooth):
        alone = [verb(run.observations, run.moves) for run in runs]
        assert_allclose(verb(data).probs, np.vstack([own.probs for own in alone]))
        assert verb(data).log_likelihood == pytest.approx(sum(o.log_likelihood for o in alone))
    assert [len(cells) for cells in robot.viterbi(data).split()] == [5, 0, 8]


def test_spellings_of_a_log():
    robot = GridRobot(ROOM, noise=0.1)
    rows = [[1, 0, 1, 0], [None] * 4, [0, 0, 0, 0], [1, 1, 0, 0]]
    moves = [None, "east", "stay", "north"]
    expected = robot.filter(rows, moves).probs
    named = pd.DataFrame(rows, columns=["wall_N", "Right", "south", "sensorW"], index=[*"abcd"])
    shuffled = named.iloc[:, ::-1].assign(time=range(4), Move=moves)
    for y, given in [
        (["NS", None, "", "en"], ["", "E", "wait", "N"]),
        (["up, down", "?", "-", "north+east"], [None, " Right ", "-", "go up"]),
        (["1010", "????", "0 0 0 0", "[1, 1, 0, 0]"], moves),
        ([[True, False, True, False], None, ["no"] * 4, ["TRUE", "1", 0, 0.0]], moves),
        (shuffled, None),
        (named.to_dict("records"), moves),
        (pl.DataFrame({"walls": ["NS", None, "none", "NE"], "action": moves}), None),
    ]:
        assert_array_equal(robot.filter(y, given).probs, expected)
    assert list(robot.filter(shuffled).to_frame().index) == [*"abcd"]
    tracker = lt.Tracker(robot)
    assert_array_equal([tracker.step(row).probs for _, row in shuffled.iterrows()], expected)


@pytest.mark.parametrize(
    ("y", "moves", "message"),
    [
        (["NS", "NX"], [None, "E"], "step 1: the reading 'NX'"),
        (["NS", 10], [None, "E"], "step 1: the reading 10"),
        ([[1, 0, 2, 0]], None, "step 0: 2 is not"),
        (np.array([[1, 0, 2, 0]]), None, "step 0, column 2: 2 is not"),
        (np.ones((1, 3)), None, r"shape \(1, 3\)"),
        ("NS", [None, "E"], "must list a reading for each step"),
        (["NS", "NS"], None, "moves are missing"),
        (["NS", "NS"], [None, None], "step 1: the move is missing"),
        (["NS", "NS"], [None, "forward"], "step 1: the move 'forward' is not one of stay, north"),
        (["NS", "NS"], ["E"], "1 rows, but there are 2 steps"),
        (pl.DataFrame({"north": [1], "east": [0], "south": [1], "wset": [0]}), None, "wset"),
    ],
)
def test_bad_logs(y, moves, message):
    with pytest.raises(lt.DataError, match=message):
        GridRobot(ROOM).filter(y, moves)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"slip": 1}, "slip must be"),
        ({"noise": -0.1}, "noise must be"),
        ({"heading": "north"}, "heading must be"),
        ({"start": (0, 0)}, "not a free cell"),
        ({"start": (1, 1, "east")}, "this robot has none"),
        ({"start": (1, 1, "sideways"), "heading": True}, "sideways"),
        ({"start": np.ones((3, 3))}, "shape"),
        ({"start": np.zeros((5, 7))}, "no weight"),
    ],
)
def test_bad_robots(options, message):
    with pytest.raises(lt.ModelError, match=message):
        GridRobot(ROOM, **options)


def test_samples_follow_the_model():
    robot = GridRobot(ROOM, heading=True, slip=0.2, noise=0.1)
    run, (matrices, walls) = robot.sample(20_000, rng=0), written_out(robot)
    assert (run.observations != walls[run.states]).mean() == pytest.approx(0.1, abs=0.005)
    steps = zip(run.moves[1:], run.states, run.states[1:], strict=False)
    chances = np.array([matrices[move][old, new] for move, old, new in steps])
    assert chances.min() > 0
    assert (chances[chances < 1] == 0.2).mean() == pytest.approx(0.2, abs=0.01)
    assert len(np.unique(run.cells, axis=0)) == len(robot.map.cells)
    frame = run.to_frame()
    assert robot.log_likelihood(frame) == robot.log_likelihood(run.observations, run.moves)


@pytest.mark.parametrize("start", [None, (1, 2), (1, 2, "E"), np.arange(35).reshape(5, 7)])
def test_starts_are_saved(start, tmp_path):
    robot = GridRobot(GridMap(ROOM, 0.1, (1, 2)), heading=True, slip=0.1, start=start)
    lt.save(robot, tmp_path / "robot.json")
    again = lt.load(tmp_path / "robot.json")
    assert_array_equal(again.initial, robot.initial)
    assert repr(again) == repr(robot)
    assert again.map.origin == (1, 2, 0)


def test_a_stored_tracker_opens():
    tracker = lt.load(Path(__file__).parent.parent / "fixtures" / "format_1_grid_robot.json")
    expected = tracker.model.smooth(["NS", "NS", "N", "NES"], [None, "E", "E", "E"])
    assert_allclose(tracker.step("NES", "east").smoothed, expected.belief(2), 1e-9)


def test_plots():
    from matplotlib import pyplot

    robot = GridRobot(ROOM, noise=0.1)
    run = robot.sample(5, rng=0)
    result = robot.filter(run.observations, run.moves)
    assert result.plot(2).axes[0].images[1].get_array().max() == result.probability[2]
    assert_array_equal(run.plot().axes[0].lines[0].get_xydata(), run.cells[:, ::-1])
    pyplot.close("all")
