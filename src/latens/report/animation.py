"""A `Scene` as a page that needs nothing else, and as a GIF."""

import base64
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from latens.arrays import Array, Floats
from latens.plotting import state_colour
from latens.report.scenes import HEAT_DECADES, N_HEATS, Scene
from latens.report.templates import fill

_FRAME_MILLISECONDS = 120
_GIF_SIDE, _GIF_CAPTION, _GIF_LEAST_WIDTH = 560, 22, 420
_INKS = {"robot": state_colour(0), "truth": state_colour(2), "cloud": "#d7301f", "mark": "#222222"}
_RAMP = ((255, 243, 190), (253, 160, 70), (190, 0, 38))
_HEATS = np.column_stack(
    [
        np.interp(np.arange(N_HEATS + 1), [1, (N_HEATS + 1) / 2, N_HEATS], own)
        for own in np.transpose(_RAMP)
    ]
).astype(np.uint8)


def _png(image: Image.Image, **options: Any) -> str:
    image.save(content := io.BytesIO(), "PNG", **options)
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()


def _heat_png(heat: Array) -> str:
    image = Image.fromarray(heat)
    image.putpalette(_HEATS.tobytes())
    return _png(image, transparency=0, bits=4)


def _plain(values: Floats) -> Any:
    """As JSON, with null for NaN."""
    return np.ma.masked_invalid(values.round(2)).tolist()


def render_page(title: str, doubts: Sequence[str], findings: Sequence[str], scene: Scene) -> str:
    frames = [
        {
            "caption": frame.caption,
            "trail": frame.trail_length,
            "pose": _plain(frame.pose),
            "truth": _plain(frame.truth),
            "heat": None if frame.heat is None else _heat_png(frame.heat),
            "cloud": [] if frame.cloud is None else _plain(frame.cloud),
        }
        for frame in scene.frames
    ]
    data = {"frames": frames, "trail": _plain(scene.trail), "truth": _plain(scene.true_trail)}
    return fill(
        "animation.html",
        title=title,
        doubts=doubts,
        findings=findings,
        scene=scene,
        data=data | {"pause": _FRAME_MILLISECONDS, "radius": _radius(scene)},
        floor=None if scene.floor is None else _png(Image.fromarray(scene.floor)),
        has_truth=not np.isnan([frame.truth for frame in scene.frames]).all(),
        inks=_INKS,
        ramp=", ".join(f"rgb{own}" for own in _RAMP),
        faintest=f"1/{10**HEAT_DECADES:,}",
    )


def _radius(scene: Scene) -> float:
    return max(0.36, max(scene.width, scene.height) / 70)


def render_gif(scene: Scene) -> bytes:
    """Drawn straight in one palette, since choosing colours would take most of the time."""
    scale, first_grey = _GIF_SIDE / max(scene.width, scene.height), len(_HEATS)
    size = (math.ceil(scene.width * scale), math.ceil(scene.height * scale))
    white, ink = first_grey + 15, {name: first_grey + 16 + n for n, name in enumerate(_INKS)}
    greys = bytes(17 * level for level in range(16) for _ in "rgb")
    palette = _HEATS.tobytes() + greys + b"".join(bytes.fromhex(own[1:]) for own in _INKS.values())

    def scaled(pixels: Array, pixel: int, how: Image.Resampling) -> Array:
        box = (0, 0, scene.width / pixel, scene.height / pixel)
        return np.asarray(Image.fromarray(pixels).resize(size, how, box))

    def stroke(pen: ImageDraw.ImageDraw, points: Floats, colour: int) -> None:
        for part in np.split(points * scale, np.flatnonzero(np.isnan(points[:, 0]))):
            pen.line(part[~np.isnan(part[:, 0])].ravel().tolist(), colour)

    def around(point: Any, reach: float) -> list[float]:
        return [scale * point[d] + side * reach for side in (-1, 1) for d in (0, 1)]

    floor = np.full(size[::-1], white, np.uint8)
    if scene.floor is not None:
        floor = first_grey + scaled(scene.floor, scene.floor_pixel, Image.Resampling.BOX) // 16
    images, font, radius = [], ImageFont.load_default(), scale * _radius(scene)
    for frame in scene.frames:
        canvas = np.full((size[1] + _GIF_CAPTION, max(size[0], _GIF_LEAST_WIDTH)), white, np.uint8)
        canvas[: size[1], : size[0]] = floor
        if frame.heat is not None:
            heat = scaled(frame.heat, scene.heat_pixel, Image.Resampling.NEAREST)
            np.copyto(canvas[: size[1], : size[0]], heat, where=heat > 0)
        image = Image.fromarray(canvas)
        image.putpalette(palette)
        pen = ImageDraw.Draw(image)
        for _, *place in scene.landmarks:
            pen.rectangle(around(place, 3), ink["mark"])
        stroke(pen, scene.true_trail[: frame.trail_length], ink["truth"])
        stroke(pen, scene.trail[: frame.trail_length], ink["robot"])
        if frame.cloud is not None:
            dots = (frame.cloud * scale)[:, None] + [(0, 0), (0, 1), (1, 0), (1, 1)]
            pen.point(dots.clip(-1, 2 * _GIF_SIDE).ravel().tolist(), ink["cloud"])
        if not np.isnan(frame.truth).any():
            pen.ellipse(around(frame.truth, radius / 2.5), ink["truth"])
        pen.ellipse(around(frame.pose, radius), outline=ink["robot"], width=2)
        if not math.isnan(angle := frame.pose[2]):
            nose = frame.pose[:2] + 1.6 * radius / scale * np.array([np.cos(angle), np.sin(angle)])
            pen.line((scale * np.array([*frame.pose[:2], *nose])).tolist(), ink["robot"], 2)
        pen.rectangle((0, size[1], *image.size), white)
        pen.text((4, size[1] + 5), frame.caption, ink["mark"], font)
        images.append(image)
    pauses = [_FRAME_MILLISECONDS] * (len(images) - 1) + [2000]
    options = {"append_images": images[1:], "duration": pauses, "loop": 0, "optimize": False}
    images[0].save(content := io.BytesIO(), "GIF", save_all=True, **options)
    return content.getvalue()
