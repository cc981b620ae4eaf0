"""Maps as they are written down: text, MovingAI `.map`, and ROS YAML with an image."""

import re
import textwrap
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from latens.arrays import Array
from latens.errors import ModelError

FREE, WALL, UNKNOWN = range(3)
LETTERS = ".#?"
MOST_CELLS = 1 << 24
"""As many as 4096 x 4096."""

# A cell of text takes up to three bytes, and a space may follow it.
_MOST_TEXT_BYTES = 5 * MOST_CELLS
_MOST_YAML_BYTES = 1 << 16
_KINDS = {FREE: ". GS", WALL: "#@OTWX\u2588", UNKNOWN: "?"}
_IMAGE_FORMATS = ("PPM", "PNG", "BMP", "GIF", "JPEG", "TIFF")
_MOVINGAI_FIELD = re.compile(r"\s*(type|height|width)\s+(\S+)\s*", re.IGNORECASE)
_SPACED_OUT = re.compile(r"\S(?:[ \t]+\S)*+")


def check_shape(height: int, width: int) -> None:
    if height * width > MOST_CELLS:
        raise ModelError(
            f"the map has {height:,} x {width:,} cells, and the limit is {MOST_CELLS:,} in all; "
            "crop it, or use larger cells"
        )


def read_text(path: Path, most_bytes: int = _MOST_TEXT_BYTES) -> str:
    with path.open("rb") as file:
        too_long = path.stat().st_size > most_bytes
        content = b"" if too_long else file.read(most_bytes + 1)
    if too_long or len(content) > most_bytes:
        raise ModelError(f"it is longer than the limit of {most_bytes:,} bytes")
    try:
        return content.decode("utf-8-sig")
    except UnicodeError:
        raise ModelError(
            "it is not UTF-8 text; save it as that or, for an image, give its YAML file"
        ) from None


def from_text(text: str) -> Array:
    """The kind of each cell, from rows of characters under an optional MovingAI header."""
    if len(text) > _MOST_TEXT_BYTES:
        raise ModelError(f"the map is longer than the limit of {_MOST_TEXT_BYTES:,} characters")
    lines = text.removeprefix("\ufeff").rstrip().splitlines()
    skipped, promised = _header_of(lines)
    rows = _aligned(lines[skipped:])
    if not rows:
        raise ModelError("the map has no rows")
    height, width = promised or (len(rows), len(rows[0]))
    check_shape(height, width)
    if len(rows) != height:
        raise ModelError(f"the header says height {height}, but {len(rows)} rows follow")
    for line, row in enumerate(rows, skipped + 1):
        if len(row) != width:
            rule = "the header says width" if promised else f"line {skipped + 1} has"
            raise ModelError(
                f"line {line} has {len(row)} cells, but {rule} {width}; fill short rows with #"
            )
    letters = np.array(rows).view(np.uint32).reshape(height, width)
    by_letter = np.full(int(letters.max()) + 1, 255, np.uint8)
    for kind, own in _KINDS.items():
        by_letter[[code for code in map(ord, own + own.lower()) if code < len(by_letter)]] = kind
    if (letters == ord(".")).any():
        # Beside dots, a space could as well be the outside.
        by_letter[ord(" ")] = 255
    kinds: Array = by_letter[letters]
    if kinds.max() == 255:
        line, column = divmod(int(kinds.argmax()), width)
        raise ModelError(
            f"line {skipped + line + 1}, cell {column + 1} is {rows[line][column]!r}; "
            "write . for a free cell, # for a wall and ? for an unknown one"
        )
    return kinds


def _header_of(lines: list[str]) -> tuple[int, tuple[int, int] | None]:
    """The number of lines before the first row, and the shape if they give one."""
    fields, at = {}, 0
    while at < len(lines):
        if field := _MOVINGAI_FIELD.fullmatch(lines[at]):
            fields[field[1].lower()] = field[2]
        elif lines[at].strip().lower() not in ("", "map"):
            break
        at += 1
    if not fields:
        return at, None
    for name in ("height", "width"):
        if not re.fullmatch(r"[1-9][0-9]{0,17}", fields.get(name, "")):
            raise ModelError(f"a MovingAI header needs a line such as '{name} 32'")
    return at, (int(fields["height"]), int(fields["width"]))


def _aligned(lines: list[str]) -> list[str]:
    """Without the spaces that are not cells."""
    if not any("." in line for line in lines):
        return [row.rstrip() for row in textwrap.dedent("\n".join(lines)).splitlines()]
    rows = [line.strip() for line in lines]
    if all(map(_SPACED_OUT.fullmatch, rows)):
        return ["".join(row.split()) for row in rows]
    return rows


def _ros_fields(path: Path) -> dict[str, Any]:
    import yaml

    try:
        fields = yaml.safe_load(read_text(path, _MOST_YAML_BYTES))
    except (yaml.YAMLError, RecursionError) as error:
        raise ModelError(f"it is not valid YAML: {' '.join(str(error).split())}") from None
    for name in ("image", "resolution"):
        if not isinstance(fields, dict) or fields.get(name) is None:
            raise ModelError(f"it lacks the field {name!r}, which a ROS map has")
    if not isinstance(fields["image"], str):
        raise ModelError("image must be the name of a file")
    return dict(fields)


def image_of(path: Path) -> Path:
    """The image that a ROS map's YAML file names."""
    return path.parent / str(_ros_fields(path)["image"])


def _number(name: str, value: object) -> float:
    # YAML 1.1 reads 5e-2 as text, where ROS reads a number.
    try:
        if isinstance(value, str | int | float):
            return float(value)
    except (ValueError, OverflowError):
        raise ModelError(f"{name} must be a number, not {value!r}") from None
    raise ModelError(f"{name} must be a number")


def from_ros(path: Path) -> tuple[Array, float, list[float]]:
    """The kind of each cell, the resolution and the origin."""
    fields = _ros_fields(path)
    free, occupied = (
        _number(name, fields.get(name, usual))
        for name, usual in (("free_thresh", 0.196), ("occupied_thresh", 0.65))
    )
    if not 0 <= free <= occupied <= 1:
        raise ModelError(
            f"free_thresh is {free:g} and occupied_thresh {occupied:g}; they must be in that "
            "order, from 0 to 1"
        )
    negate, mode = _number("negate", fields.get("negate", 0)), fields.get("mode", "trinary")
    if negate not in (0, 1):
        raise ModelError(f"negate must be 0 or 1, not {negate:g}")
    if not isinstance(mode, str) or mode.lower() not in ("trinary", "scale", "raw"):
        raise ModelError("mode must be trinary, scale or raw")
    if not isinstance(origin := fields.get("origin", [0, 0, 0]), list):
        raise ModelError("origin must be a list: [x, y, yaw]")

    shades, white, is_opaque = _read_image(path.parent / fields["image"])
    levels = np.arange(white + 1)
    chance = (levels if negate else white - levels) / white
    if mode.lower() == "raw":
        chance = np.round(levels * 255 / white) / 100
    rules = [chance > 1, chance > occupied, chance < free]
    by_shade = np.select(rules, [UNKNOWN, WALL, FREE], UNKNOWN)
    kinds = np.where(is_opaque, by_shade.astype(np.uint8)[shades], np.uint8(UNKNOWN))
    resolution = _number("resolution", fields["resolution"])
    return kinds, resolution, [_number("origin", value) for value in origin]


def _read_image(path: Path) -> tuple[Array, int, Array]:
    """Each pixel's brightness, that of white, and whether the pixel is opaque."""
    from PIL import Image

    if not path.is_file():
        raise ModelError(f"its image {path} is not there")
    try:
        with warnings.catch_warnings():
            # Our own limit is lower, and is checked before any pixel is read.
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            image = Image.open(path, formats=_IMAGE_FORMATS)
        with image:
            check_shape(image.height, image.width)
            if image.mode.startswith("I"):
                return np.asarray(image).clip(0, 65535), 65535, np.array(True)
            pixels = np.asarray(image.convert("RGBA"))
    except ModelError:
        raise
    except Image.DecompressionBombError:
        raise ModelError(f"its image {path} is over the limit of {MOST_CELLS:,} cells") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise ModelError(f"cannot read its image {path}: {error}") from None
    shades = pixels[..., 0].astype(np.uint16) + pixels[..., 1] + pixels[..., 2]
    return shades, 3 * 255, pixels[..., 3] == 255
