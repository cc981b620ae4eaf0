import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from latens.report import scenes
from latens.robot import GridMap, GridRobot, MonteCarloLocalizer

EXAMPLES = Path(__file__).parents[2] / "examples"
OFFICE, LANDMARKS = str(EXAMPLES / "office.txt"), str(EXAMPLES / "landmarks.csv")
LOG = "move,north,east,south,west\n,1,0,1,0\neast,1,0,1,0\nnorth,,,,\nwest,0,0,0,0\n"


def page_data(folder):
    page = Path(folder, "belief.html").read_text(encoding="utf-8")
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])


def test_the_example_gives_the_librarys_answer(latens):
    printed = latens("localize", OFFICE, str(EXAMPLES / "office_log.csv"))
    assert "most likely at row 2, column 1" in printed
    robot = GridRobot(GridMap.read(OFFICE), slip=0.05, noise=0.05)
    expected = robot.filter(pl.read_csv(EXAMPLES / "office_log.csv"))
    track = pl.read_csv("office_log-latens/track.csv")
    assert track["row", "column"].rows() == list(map(tuple, expected.cells))
    assert_allclose(track["probability"], expected.probability, atol=1e-6)
    frames = page_data("office_log-latens")["frames"]
    assert [frame["pose"][:2] for frame in frames] == (expected.cells[:, ::-1] + 0.5).tolist()
    with Image.open("office_log-latens/belief.gif") as gif:
        assert gif.n_frames == 40


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Move;Walls\r\n;NS\r\nE;sn\r\nN;\r\nW;-\r\n", []),
        ("time,move,walls\n23:59:58,,NS\n23:59:59,E,NS\n00:00:00,N,\n00:00:01,W,-\n", []),
        ("action,reading\n-,1010\nright,1010\nup,\nleft,0\n", []),
        (
            "t,left,down,right,up,command\n3,no,no,no,no,L\n2,NA,NA,NA,NA,U\n"
            "1,FALSE,TRUE,FALSE,TRUE,R\n0,false,true,false,true,\n",
            [],
        ),
        (
            LOG.replace("move,north,east,south,west", "m,a,b,c,d"),
            ["--moves=m", "--columns=a,b,c,d"],
        ),
    ],
)
def test_spellings_of_a_log(latens, text, options):
    Path("clean.csv").write_text(LOG)
    Path("typed.csv").write_text(text)
    latens("localize", OFFICE, "clean.csv")
    latens("localize", OFFICE, "typed.csv", *options)
    clean, typed = (pl.read_csv(f"{name}-latens/track.csv") for name in ("clean", "typed"))
    assert typed[clean.columns].equals(clean)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b\n1,2\n", [], "no column 'move'.*a log needs"),
        (LOG.replace("south", "suoth"), [], "do not hold the readings"),
        (LOG.replace("\nwest", "\njump"), [], "row 5: the move 'jump' is not one of"),
        (LOG.replace("\nwest", "\n"), [], "row 5: the move is missing"),
        (LOG.replace("east,1", "east,2"), [], "row 3, column 'north': 2.0 is not"),
        ("move,walls\n,NS\nE,NESW\n", ["--noise=0"], "row 3: no cell .* --noise or --slip"),
        ("run,move,walls\na,,NS\na,E,NS\nb,,NS\n", [], "'run' tells 2 runs apart"),
        ("step,move,walls\n0,,NS\n1,E,NS\n0,,NS\n1,E,NS\n", [], "row 4, .* goes back"),
        (LOG, ["--start=0,0"], "not a free cell"),
        (LOG, ["--start=here"], "--start must be"),
        (LOG, ["--particles=9"], "--particles has no use"),
        (LOG, ["--simulate=9"], "either a LOG or"),
        (LOG, ["--out=."], "would replace the input"),
    ],
)
def test_bad_logs_and_options(latens, text, options, message):
    Path("track.csv").write_text(text)
    assert re.search(message, latens("localize", OFFICE, "track.csv", *options, fails=True))
    assert Path("track.csv").read_text() == text
    assert not Path("track-latens").exists()


def test_a_simulated_log_reads_back_and_shows_that_it_has_a_heading(latens):
    latens("localize", OFFICE, "--simulate=400", "--heading", "--smooth", "--out=a")
    files = ["a/simulated_log.csv", "--truth=a/simulated_truth.csv"]
    assert "facing" in latens("localize", OFFICE, *files, "--smooth", "--out=b")
    track = pl.read_csv("b/track.csv")
    assert track.equals(pl.read_csv("a/track.csv"))
    assert (track["error"] == 0).mean() > 0.9
    assert (track["path_row"] == track["row"]).mean() > 0.9
    assert len(page_data("b")["frames"]) <= scenes.MOST_FRAMES


def test_a_log_that_does_not_fit_and_a_robot_that_is_carried_off(latens):
    robot = GridRobot(GridMap.read(OFFICE), slip=0.05, noise=0.05)
    a, b = (robot.sample(40, seed).to_frame() for seed in (0, 1))
    pl.concat([a, b]).write_csv("cut.csv")
    a.with_columns(pl.col(robot.sensors) ^ 1).write_csv("inverted.csv")
    for name, message in [("cut", "stops fitting at row 42 "), ("inverted", "not fit the map:")]:
        printed = latens("localize", OFFICE, f"{name}.csv", "--smooth")
        assert message in printed
        assert message in Path(f"{name}-latens/belief.html").read_text(encoding="utf-8")
        assert ("with probability" in printed) == (name == "cut")
    track = pl.read_csv("cut-latens/track.csv")[40:]
    assert (track["column"] == b["column"]).mean() > 0.8
    assert (track["path_column"] == b["column"]).mean() > 0.8


def test_a_large_map_is_drawn_in_squares_that_keep_the_peak():
    robot = GridRobot(np.ones((30, 2100), bool), start=(29, 2000))
    scene = scenes.grid_scene(robot.filter([None] * 7000, ["stay"] * 7000), None)
    assert scene.floor.shape == (10, 700)
    assert np.argwhere(scene.frames[-1].heat).tolist() == [[29 // 11, 2000 // 11]]
    assert len(scene.trail) <= 3000


def test_landmarks(latens):
    latens("localize", LANDMARKS, "--simulate=20", "--particles=200", "--out=a")
    evil = "</title><script>alert(1)</script>"
    for source, name in [(LANDMARKS, "<b>.csv"), ("a/simulated_readings.csv", "readings.csv")]:
        Path(name).write_text(Path(source).read_text().replace("door", evil).replace("desk", "7"))
    Path("<b>.csv").write_text(Path("<b>.csv").read_text().replace("lamp", "Lamp"))
    files = ["<b>.csv", "readings.csv", "a/simulated_odometry.csv", "--particles=200"]
    printed = latens("localize", *files, "--truth=a/simulated_truth.csv", "--out=b")
    track, truth = pl.read_csv("b/track.csv"), pl.read_csv("a/simulated_truth.csv")
    assert_allclose(track["x", "y"], pl.read_csv("a/track.csv")["x", "y"], atol=1e-5)
    errors = np.hypot(track["x"] - truth["x"], track["y"] - truth["y"]).to_numpy()
    assert errors[-1] < 0.3
    assert_allclose(track["error"], errors, atol=1e-5)
    assert f"RMSE: {np.sqrt(np.mean(errors**2)):.3f}" in printed
    page = Path("b/belief.html").read_text(encoding="utf-8")
    assert "<script>alert" not in page
    assert "<b>" not in page
    assert len(page_data("b")["frames"][-1]["cloud"]) == 200


def test_doubts_about_a_log_with_dates_are_on_the_terminal_and_the_page(latens):
    localizer = MonteCarloLocalizer(pl.read_csv(LANDMARKS))
    odometry, readings, _ = localizer.sample(30, rng=0, rate=2)
    odometry[7, 1], readings[:, 3] = -999, -readings[:, 3]
    for name, rows in [("time,v,omega", odometry), ("time,subject,range,bearing", readings)]:
        lines = [f"2024-01-01T00:00:{t:04.1f}Z,{','.join(map(str, rest))}" for t, *rest in rows]
        Path(f"{name[5]}.csv").write_text("\n".join([name, *lines]))
    printed = latens("localize", LANDMARKS, "v.csv", "s.csv", "--particles=100", "--out=a")
    for text in (printed, Path("a/belief.html").read_text(encoding="utf-8")):
        assert "v.csv: row 9: v is -999" in text
        assert "bearings must be anticlockwise" in text
        assert "give or take" not in text
    assert pl.read_csv("a/track.csv")["time"][1] == "2024-01-01T00:00:00.5Z"


@pytest.mark.parametrize(
    ("readings", "message"),
    [
        ("time,subject,range\n0,door,1\n", "no column 'bearing'"),
        ("time,subject,range,bearing (deg)\n0,door,1,2\n", "radians"),
        (
            "time,subject,range,bearing\n0,door,1,2\n,door,1,2\n",
            "row 3, column 'time': it is empty",
        ),
        ("time,subject,range,bearing\n0,window,1,2\n", "no reading is of a landmark"),
    ],
)
def test_bad_readings(latens, readings, message):
    Path("odometry.csv").write_text("time,v,omega\n0,1,0\n")
    Path("readings.csv").write_text(readings)
    assert message in latens("localize", LANDMARKS, "odometry.csv", "readings.csv", fails=True)
    assert "two logs" in latens("localize", LANDMARKS, "odometry.csv", fails=True)
