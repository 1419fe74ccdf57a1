"""`monge barycenter`, on pictures saved in the ways that people save them."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from monge.cli import app

ROWS, COLUMNS = np.indices((40, 64))


def disc(column):
    return np.hypot(ROWS - 15, COLUMNS - column) < 7


def grey(mask, ink=0, paper=255, dtype=np.uint8):
    return Image.fromarray(np.where(mask, ink, paper).astype(dtype))


def transparent(mask, colour):
    return Image.fromarray(np.dstack([np.full((*mask.shape, 3), colour), 255 * mask]).astype(np.uint8))


def rotated(mask):
    image = grey(mask).transpose(Image.Transpose.ROTATE_90)
    exif = image.getexif()
    exif[0x0112] = 6
    return image, {"exif": exif}


def scanned(mask):
    noise = np.random.default_rng(0).normal(0, 2, mask.shape)
    return Image.fromarray((np.where(mask, 40, 225) + noise).astype(np.uint8))


# For each way of saving: the suffix, the picture (with options to save it), and what the command says that it took.
SAVED = {
    "grey": (".png", grey, "dark on light"),
    "inverted": (".png", lambda mask: grey(mask, 255, 0), "light on dark"),
    "one bit": (".png", lambda mask: grey(mask).convert("1"), "dark on light"),
    "opaque RGBA": (".png", lambda mask: grey(mask).convert("RGBA"), "dark on light"),
    "white on nothing": (".png", lambda mask: transparent(mask, 255), "alpha"),
    "black on nothing": (".png", lambda mask: transparent(mask, 0), "alpha"),
    "palette": (".gif", lambda mask: grey(mask).convert("P"), "dark on light"),
    "palette with transparency": (".png", lambda mask: (grey(mask).convert("P"), {"transparency": 255}), "alpha"),
    "16 bits": (".png", lambda mask: grey(mask, 1000, 60000, np.uint16), "dark on light"),
    "12 of 16 bits": (".tif", lambda mask: grey(mask, 4000, 300, np.uint16), "light on dark"),
    "floats": (".tif", lambda mask: grey(mask, 0.02, 0, np.float32), "light on dark"),
    "CMYK": (".tif", lambda mask: grey(mask).convert("CMYK"), "dark on light"),
    "dark grey paper": (".bmp", lambda mask: grey(mask, 0, 100), "dark on light, above a background at 39%"),
    "scan": (".png", scanned, "dark on light"),
    "JPEG": (".JPG", lambda mask: (grey(mask).convert("RGB"), {"quality": 95}), "dark on light"),
    "EXIF rotation": (".png", rotated, "dark on light"),
}


@pytest.fixture(autouse=True)
def pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grey(disc(12)).save("a.png")
    grey(disc(52)).save("b.png")


def monge(*arguments):
    return CliRunner().invoke(app, ["barycenter", *arguments])


def assert_disc(path, column):
    assert np.load(path)[disc(column)].sum() > 0.97


@pytest.mark.parametrize("way", SAVED)
def test_each_way_of_saving_gives_the_same_barycenter(way):
    suffix, draw, taken = SAVED[way]
    image, options = drawn if isinstance(drawn := draw(disc(12)), tuple) else (drawn, {})
    image.save(name := f"[bold] né{suffix}", **options)
    result = monge(name, "b.png", "-o", "out.npy")
    assert f"{name}: the mass is {taken}" in result.stderr
    assert_disc("out.npy", 32)


@pytest.mark.parametrize(
    "arguments",
    [
        "a.png b.png --weights 1 3",
        "--weights .25 0.75 a.png b.png",
        "a.png -w 1 -w 3 b.png",
        "--weights=1 3 a.png b.png",
    ],
)
def test_weights(arguments):
    monge(*arguments.split(), "-o", "out.npy")
    assert_disc("out.npy", 42)


@pytest.mark.parametrize("way", ["grey", "inverted", "black on nothing"])
def test_the_picture_is_sharp_and_in_the_style_of_the_inputs(way):
    draw = SAVED[way][1]
    draw(disc(12)).save("a.png")
    draw(disc(52)).save("b.png")
    result = monge("a.png", "b.png", "-o", "out.png")
    found, expected = (np.asarray(image.convert("LA"), float) for image in (Image.open("out.png"), draw(disc(32))))
    assert np.abs(found - expected).sum() < 0.15 * 255 * disc(32).sum()
    assert "100%" in result.stderr


def test_the_option_overrides_what_is_taken_as_mass():
    result = monge("a.png", "a.png", "--mass", "light", "-o", "out.npy")
    assert "a.png: the mass is brightness" in result.stderr
    assert np.load("out.npy")[disc(12)].sum() < 0.01


def test_photographs_are_all_read_by_their_brightness(random):
    for name, power in ("a.png", 0.3), ("b.png", 3):
        Image.fromarray((255 * random.random((20, 20)) ** power).astype(np.uint8)).save(name)
    assert monge("a.png", "b.png", "-o", "out.png").stderr.count("the mass is brightness") == 2


def test_pictures_of_different_sizes_can_be_stretched():
    grey(disc(52)).resize((128, 80), Image.Resampling.NEAREST).save("b.png")
    assert "b.png is 128x80 pixels, but a.png is 64x40" in monge("a.png", "b.png", "-o", "out.npy").stderr
    assert monge("a.png", "b.png", "--size", "64x40", "-q", "-o", "out.npy").output == ""
    assert np.load("out.npy")[disc(32)].sum() > 0.93


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.png missing.png -o out.png", "missing.png cannot be read: No such file"),
        ("a.png text.png -o out.png", "text.png is not a picture"),
        ("a.png cut.png -o out.png", "cut.png cannot be read"),
        ("a.png white.png -o out.png", "white.png is blank"),
        ("white.png white.png -o out.png", "white.png is blank"),
        ("a.png film.gif -o out.png", "film.gif cannot be read: it has 2 frames"),
        ("a.png b.png --mass alpha -o out.png", "a.png has no transparency"),
        ("a.png b.png --weights 1 -o out.png", "--weights has 1 numbers for 2 inputs"),
        ("a.png b.png --weights 2 -1 -o out.png", "--weights[1] is -1.0"),
        ("a.png b.png --blur -1 -o out.png", "--blur must be"),
        ("a.png b.png --size 64 -o out.png", "--size must be"),
        ("a.png b.png -o ./b.png", "b.png is one of the inputs"),
        ("a.png b.png -o out.txt", "out.txt must end in"),
        ("a.png b.png -o nowhere/out.png", "the folder nowhere does not exist"),
    ],
)
def test_bad_input_is_explained_and_nothing_is_lost(arguments, message):
    Path("text.png").write_text("not a picture")
    Path("cut.png").write_bytes(Path("a.png").read_bytes()[:60])
    Path("out.png").write_text("an earlier result")
    grey(disc(-99)).save("white.png")
    grey(disc(12)).save("film.gif", append_images=[grey(disc(52))], save_all=True)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = monge(*arguments.split())
    assert (result.exit_code, message in result.stderr) == (2, True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_the_demo_draws_its_picture(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["demo.py"])
    demo = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "demo.py"))
    assert Image.open("demo.png").size == (640, 640)
    assert demo["result"].masses[0, 0][demo["ring"]].sum() > 0.99
