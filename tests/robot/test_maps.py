import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import latens as lt
from latens.robot import GridMap

SHADES = np.array([[0, 254, 205], [255, 100, 254]], np.uint8)
SEEN = "#.?\n.?."


def ros(folder, image="m.pgm", more=""):
    text = f"\ufeffimage: {image}\r\nresolution: 5e-2\r\norigin: [-1, 2.0, 0]\r\n{more}"
    (folder / "m.yaml").write_text(text, encoding="utf-8", newline="")
    return GridMap.read(folder / "m.yaml")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff####\r\n#..#\r\n####\r\n\r\n",
        "\n    ####\n    #..#  \n    ####\n  ",
        "####\n\t#SG#\n\t####".replace("S", "."),
        "# # # #\n# . . #\n# # # #",
        "  ####\n  #  #\n  ####",
        "type octile\r\nheight 3\r\nwidth 4\r\nmap\r\n@OTW\r\n@GS@\r\nTTTT\r\n",
    ],
)
def test_text_as_it_is_typed(text, tmp_path):
    (tmp_path / "m.map").write_bytes(text.encode())
    assert str(GridMap(text)) == str(GridMap.read(tmp_path / "m.map")) == "####\n#..#\n####"


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("", "no rows"),
        ("###", "no free cell"),
        ("#oo#", "those are . and G, S or a space, and # @ O"),
        ("\n####\n#.#", "line 3 has 3 cells, but line 2 has 4"),
        ("####\n#.1#", "line 2, cell 3 is '1'"),
        ("####\n#. #", "line 2, cell 3 is ' '"),
        ("type octile\nheight 2\nwidth 2\nmap\n..", "height 2, but 1 rows"),
        ("type octile\nheight 1\nwidth 3\nmap\n..", "line 5 has 2 cells"),
        ("type octile\nwidth 3\nmap\n...", "height"),
        ("height 100000\nwidth 100000\nmap\n.", "limit"),
        (np.broadcast_to(True, (10**5, 10**5)), "limit"),
        ([[0, 1]], "True where free"),
        ("office.yaml", "GridMap.read"),
    ],
)
def test_bad_maps(cells, message):
    with pytest.raises(lt.ModelError, match=message):
        GridMap(cells)


def test_ros_images_of_every_kind(tmp_path):
    (tmp_path / "in").mkdir()
    wide = SHADES.astype(np.uint16) * 257
    (tmp_path / "m.pgm").write_bytes(b"P5\n# note\n3 2\n255\n" + SHADES.tobytes())
    (tmp_path / "in/text.pgm").write_text("P2\n3 2\n100\n0 99 80\n100 40 99\n")
    (tmp_path / "wide.pgm").write_bytes(b"P5 3 2 65535\n" + wide.astype(">u2").tobytes())
    (tmp_path / "ten.pgm").write_text("P2 3 2 1000\n0 990 800 1000 400 990\n")
    Image.fromarray(wide).save(tmp_path / "wide.png")
    for mode in ("RGB", "RGBA", "P", "LA"):
        Image.fromarray(SHADES).convert(mode).save(tmp_path / f"{mode}.png")
    for image in tmp_path.glob("**/*.p??"):
        assert str(ros(tmp_path, image.relative_to(tmp_path))) == SEEN, image
    assert str(ros(tmp_path, tmp_path / "m.pgm", "mode: scale")) == SEEN
    assert str(ros(tmp_path, more="negate: true")) == ".##\n#?#"
    assert str(ros(tmp_path, more="free_thresh: 0.25\noccupied_thresh: 0.6")) == "#..\n.#."
    assert str(ros(tmp_path, more="mode: raw")) == ".??\n?#?"
    Image.fromarray(np.array([[[255, 0], [255, 255]]], np.uint8)).save(tmp_path / "clear.png")
    assert str(ros(tmp_path, "clear.png", "mode: scale")) == "?."
    assert_allclose(ros(tmp_path).to_world([[1, 0], [0, 2]]), [[-0.975, 2.025], [-0.875, 2.075]])


@pytest.mark.parametrize(
    ("content", "more", "message"),
    [
        (b"P5 3 2 255\n12", "", "cannot read its image"),
        (b"hello", "", "cannot read its image"),
        (b"P5 5000 5000 255\n", "", "limit"),
        (b"P5 10000 10000 255\n", "", "limit"),
        (b"P5 90000 90000 255\n", "", "limit"),
        (b"", "image: gone.pgm", "gone.pgm is not there"),
        (b"", "mode: fancy", "mode must be"),
        (b"", "negate: 2", "negate must be"),
        (b"", "free_thresh: 0.9", "free_thresh is 0.9"),
        (b"", "free_thresh: 0,2", "free_thresh must be a number"),
        (b"", "image:", "lacks the field 'image'"),
        (b"", "a: [", "not valid YAML"),
        (b"P5 1 1 255\n\xff", "resolution: 0", "resolution must be"),
        (b"P5 1 1 255\n\xff", "origin: [1]", "origin must be"),
    ],
)
def test_bad_ros_maps(content, more, message, tmp_path):
    (tmp_path / "m.pgm").write_bytes(content)
    with pytest.raises(lt.ModelError, match=f"m.yaml: .*{message}"):
        ros(tmp_path, more=more)


def test_world_coordinates_turn_with_the_origin():
    turned = GridMap(["...", "..."], 2.0, (10, 20, np.pi / 2))
    assert_allclose(turned.to_world([1, 2]), [9, 25])
    assert turned.to_cells(turned.to_world(turned.cells)).tolist() == turned.cells.tolist()
    assert GridMap(["...."], 0.1).to_cells([0.3, 0]).tolist() == [0, 3]
    with pytest.raises(lt.DataError, match=r"\(11, 25\) is not on the map"):
        turned.to_cells([11, 25])
