"""A robot's belief over time as things to draw, of bounded size. x runs right, and y down."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from latens.arrays import Array, Floats, Ints
from latens.robot.maps import SHADES

if TYPE_CHECKING:
    from latens.robot.grid_results import GridPosterior
    from latens.robot.monte_carlo import Snapshots, Track

MOST_FRAMES = 150
N_HEATS, HEAT_DECADES = 15, 4
_EVERY_STEP_UNTIL = 50
_MOST_FLOOR_PIXELS, _MOST_HEAT_PIXELS = 1024, 200
_MOST_TRAIL_POINTS, _MOST_LANDMARKS = 3000, 2000


class Frame(NamedTuple):
    caption: str
    trail_length: int
    pose: Floats
    """x, y and the heading, clockwise from the right or NaN."""
    truth: Floats
    """x and y, or NaN."""
    heat: Array | None = None
    """From 0, for nothing, to `N_HEATS` for the likeliest square."""
    cloud: Floats | None = None


class Scene(NamedTuple):
    width: float
    height: float
    frames: list[Frame]
    trail: Floats
    """(n, 2), with NaN where it is broken."""
    true_trail: Floats
    legend: str
    floor: Array | None = None
    """Shades of grey."""
    floor_pixel: int = 1
    heat_pixel: int = 1
    landmarks: tuple[tuple[str, float, float], ...] = ()


def _thinned(points: Floats, longest_step: float) -> tuple[Floats, int]:
    """Every so many points, without those that come by a jump or after a gap; and how many."""
    stride = -(-len(points) // _MOST_TRAIL_POINTS)
    steps = np.hypot(*np.diff(points, axis=0, prepend=points[:1]).T)
    breaks = np.cumsum(~(steps <= longest_step))[::stride]
    return np.where(np.diff(breaks, prepend=0)[:, None] > 0, np.nan, points[::stride]), stride


def _trails(
    points: Floats, spreads: Floats, truth: Floats | None, near: float
) -> tuple[Floats, Floats, Floats, int]:
    """The robot's, where it is known to within `near`; the true one; all of that; the stride."""
    truth = np.full_like(points, np.nan) if truth is None else truth
    trail, stride = _thinned(np.where(spreads[:, None] <= near, points, np.nan), near)
    return trail, _thinned(truth, near)[0], truth, stride


def _shown_steps(n_steps: int) -> Ints:
    """The belief changes most at first."""
    later = np.linspace(
        n_steps - 1, min(_EVERY_STEP_UNTIL, n_steps - 1), MOST_FRAMES - _EVERY_STEP_UNTIL
    )
    return np.union1d(np.arange(min(_EVERY_STEP_UNTIL, n_steps)), later.round().astype(np.int64))


def _floor(kinds: Array, pixel: int) -> Array:
    from PIL import Image

    shades = (255 * np.array(SHADES)).astype(np.uint8)[kinds]
    return np.asarray(Image.fromarray(shades).reduce(pixel))


def grid_scene(result: "GridPosterior", true_cells: Floats | None) -> Scene:
    robot, steps = result.robot, _shown_steps(len(result.states))
    floor, side = robot.map, max(robot.map.shape)
    pixel, floor_pixel = -(-side // _MOST_HEAT_PIXELS), -(-side // _MOST_FLOOR_PIXELS)
    height, width = (-(-own // pixel) for own in floor.shape)
    squares = ((floor.cells // pixel) @ (width, 1)).repeat(robot.n_headings)
    probs = result.summed(steps, squares, height * width)
    with np.errstate(divide="ignore"):
        decades = np.log10(probs / probs.max(1, keepdims=True))
    heats = np.ceil(N_HEATS * (1 + decades / HEAT_DECADES)).clip(0).astype(np.uint8)

    cells, headings = result.cells, result.headings
    points, near = cells[:, ::-1].astype(np.float64) + 0.5, max(1.5, side / 40)
    true_points = None if true_cells is None else true_cells[:, ::-1] + 0.5
    spreads = result.spread / floor.resolution
    trail, true_trail, truth, stride = _trails(points, spreads, true_points, near)
    frames = []
    for t, heat in zip(steps.tolist(), heats, strict=True):
        facing = "" if headings is None else f", facing {headings[t]}"
        angle = math.nan if headings is None else (result.states[t] % 4 - 1) * math.pi / 2
        caption = f"Step {t:,}: row {cells[t, 0]}, column {cells[t, 1]}{facing}"
        caption += f", probability {result.probability[t]:.3g}"
        pose = np.array([*points[t], angle])
        frames.append(Frame(caption, t // stride + 1, pose, truth[t], heat.reshape(height, width)))
    legend = "each cell" if pixel == 1 else f"each square of {pixel} x {pixel} cells"
    layers = (_floor(floor.kinds, floor_pixel), floor_pixel, pixel)
    return Scene(floor.shape[1], floor.shape[0], frames, trail, true_trail, legend, *layers)


def landmark_scene(
    landmarks: Mapping[Any, tuple[float, float]],
    track: "Track",
    clouds: "Snapshots",
    true_points: Floats | None,
    written: Mapping[float, str],
    fits: bool,
) -> Scene:
    """`written` has the times that the log gave as dates or times of day."""
    places, spreads = np.array([*landmarks.values()]), np.sqrt(track.variances[:, :2].sum(1))
    known = track.means[spreads <= np.quantile(spreads, 0.9), :2]
    seen = np.vstack([places, known, *([] if true_points is None else [true_points])])
    low, high = np.nanmin(seen, 0), np.nanmax(seen, 0)
    side = float((high - low).max()) or 1.0
    # A narrow area is widened, so that there is room for the cloud.
    margin = np.maximum(side / 12, (side / 2 - (high - low)) / 2)
    low, high = low - margin, high + margin

    def drawn(world: Floats) -> Floats:
        return np.asarray((world[..., :2] - (low[0], high[1])) * (100 / side, -100 / side))

    points, true_points = drawn(track.means), None if true_points is None else drawn(true_points)
    trail, true_trail, truth, stride = _trails(points, spreads * 100 / side, true_points, 8.0)
    frames = []
    for time, row, poses in zip(clouds.times, clouds.rows.tolist(), clouds.poses, strict=True):
        x, y, theta = track.means[row]
        when = written.get(time, f"{time:.1f} s")
        caption = f"{when}: x = {x:.2f}, y = {y:.2f}, theta = {theta:.2f}"
        caption += f", give or take {spreads[row]:.2g}" * fits
        pose = np.array([*points[row], -theta])
        frames.append(Frame(caption, row // stride + 1, pose, truth[row], cloud=drawn(poses)))
    named = [(str(name)[:40], x, y) for name, (x, y) in zip(landmarks, drawn(places), strict=True)]
    legend = f"x from {low[0]:.1f} to {high[0]:.1f}, and y from {low[1]:.1f} to {high[1]:.1f}"
    shown = tuple(named[:: -(-len(named) // _MOST_LANDMARKS)])
    width, height = (high - low) * 100 / side
    return Scene(width, height, frames, trail, true_trail, legend, landmarks=shown)
