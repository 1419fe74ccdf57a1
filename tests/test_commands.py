"""What each command computes and writes."""

import json
import os
import shlex
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image
from pytest import approx
from typer.main import get_command

import monge
from monge.cli import app
from monge.io import cells
from tests.command import distance, refusal, run


@pytest.fixture(autouse=True)
def tables(folder):
    Path("a.csv").write_text("name,x,y,mass\n=1+1,0,0,3\n@home,10,0,1\n")
    Path("b.csv").write_text("name,x,y,mass\nnear,0,1,2\nfar,10,2,2\n")


@pytest.mark.parametrize("name", get_command(app).commands)
def test_the_examples_in_the_help_use_real_options(name):
    shown, command = run(name, "--help").stdout, get_command(app).commands[name]
    examples = [shlex.split(line)[2:] for line in shown.splitlines() if line.strip().startswith(f"monge {name} ")]
    assert len(examples) > 1
    for arguments in examples:
        assert command.make_context(name, arguments).params


def test_distance_prints_the_number_alone():
    done = run("distance", "a.csv", "b.csv")
    assert done.stdout == f"{((2 + 104 + 4) / 4) ** 0.5:.12g}\n"
    assert json.loads(run("distance", "a.csv", "b.csv", "--json", "--p", 1).stdout)["distance"] == approx(
        (4 + 104**0.5) / 4
    )
    assert run("distance", "a.csv", "b.csv", "-q").stderr == ""
    points = monge.Points([[0, 0], [10, 0]], [[0, 1], [10, 2]])
    assert distance("a.csv", "b.csv", "--loss", "sinkhorn", "--blur", 3) == approx(
        monge.sinkhorn_divergence(points, [3, 1], eps=9)
    )
    assert distance("a.csv", "b.csv", "--loss", "mmd") == approx(monge.mmd(points, [3, 1]))


def test_transport_lists_the_shipments_and_names_stay_text():
    assert float(run("transport", "a.csv", "b.csv", "-o", "plan.xlsx", "--map", "map.parquet").stdout) == 110
    sheet = openpyxl.load_workbook("plan.xlsx").active
    assert sorted(sheet.values)[:3] == [("=1+1", "far", 1), ("=1+1", "near", 2), ("@home", "far", 1)]
    assert {cell.data_type for cell in sheet["A"]} == {"s"}
    assert pd.read_parquet("map.parquet").iloc[0].tolist() == ["=1+1", approx(10 / 3), approx(4 / 3), 3]
    run("transport", "a.csv", "b.csv", "--move", 3, "-o", "plan.csv")
    assert pd.read_csv("plan.csv").values.tolist() == [["'=1+1", "near", 2], ["'@home", "far", 1]]
    found = json.loads(run("transport", "a.csv", "b.csv", "--blur", 1, "--reach", 2, "--json", "-o", "plan.npz").stdout)
    assert np.load("plan.npz")["mass"].sum() == approx(found["mass"])


def test_unequal_totals_are_scaled_aloud():
    Path("c.csv").write_text("x,y\n0,0\n")
    done = run("transport", "a.csv", "c.csv")
    assert (float(done.stdout), "the totals are 4 and 1" in done.stderr) == (25, True)


def test_clouds_are_averaged_and_interpolated():
    run("barycenter", "a.csv", "b.csv", "-o", "mean.tsv")
    assert distance("a.csv", "mean.tsv") == approx(distance("a.csv", "b.csv") / 2)
    run("interpolate", "a.csv", "b.csv", "--frames", 3, "-o", "way.csv")
    assert sorted(pd.read_csv("way.csv").query("frame == 1").values.tolist())[1] == [1, 5, 1, 0.25]
    run("interpolate", "a.csv", "b.csv", "--frames", 4, "-o", "way.gif")
    assert Image.open("way.gif").n_frames == 6


def test_pictures_are_interpolated():
    rows, columns = np.indices((24, 48))
    for name, centre in ("a.png", 8), ("b.png", 40):
        Image.fromarray(np.where(np.hypot(rows - 12, columns - centre) < 5, 0, 255).astype(np.uint8)).save(name)
    assert distance("a.png", "b.png") == approx(32)
    run("interpolate", "a.png", "b.png", "--frames", 5, "-o", "strip.png")
    ink = 255.0 - np.asarray(Image.open("strip.png")).reshape(24, 5, 48).sum(0) / 24
    assert ink @ np.arange(48) / ink.sum(1) == approx([8, 16, 24, 32, 40], abs=0.1)
    run("transport", "a.png", "b.png", "-o", "plan.csv", "--map", "map.npy")
    assert set(pd.read_csv("plan.csv").eval("`target column` - `source column`")) == {32}
    assert np.load("map.npy")[12, 8].tolist() == [12, 40]


def test_pairwise_over_a_folder():
    Path("in").mkdir()
    for name, place in ("=2.csv", 0), ("=10.csv", 3), ("z.tsv", 7), (".DS_Store", 0):
        Path("in", name).write_text(f"x\n{place}\n")
    run("pairwise", "in", "-o", "all.csv")
    table = pd.read_csv("all.csv", index_col=0)
    assert ([Path(name).name for name in table.index], table.values[0].tolist()) == (
        ["=2.csv", "=10.csv", "z.tsv"],
        [0, 3, 7],
    )
    run("pairwise", "in", "--nearest", 1, "-o", "near.parquet")
    assert pd.read_parquet("near.parquet")["distance"].tolist() == [3, 3, 4]
    assert "is one of the inputs" in refusal("pairwise", "in", "-o", "in/z.tsv")


def test_pairwise_goes_on_after_being_killed(random):
    np.save("stack.npy", images := random.random((120, 12, 12)))
    arguments, journal = (
        ["pairwise", "stack.npy", "--arrays", "stack", "-q", "--json", "-o", "all.npy"],
        Path(".all.npy.progress"),
    )
    with subprocess.Popen(
        [sys.executable, "-m", "monge", *arguments], env=os.environ | {"OMP_NUM_THREADS": "1"}
    ) as process:
        while process.poll() is None and not (journal.exists() and journal.stat().st_size > 30_000):
            time.sleep(0.01)
        process.kill()
    assert not Path("all.npy").exists()
    assert sqlite3.connect(journal).execute("SELECT count(*) FROM parts").fetchone()[0] > 0
    progress = journal.read_bytes()
    assert 0 < json.loads(run(*arguments).stdout)["resumed"] < 1
    assert np.array_equal(np.load("all.npy"), monge.pairwise(monge.Grid((12, 12)), images))
    assert not journal.exists()
    journal.write_bytes(progress)
    assert json.loads(run(*arguments, "--p", 1).stdout)["resumed"] == 0


def test_a_failed_write_leaves_the_old_output(monkeypatch):
    Path("plan.csv").write_text("old")

    def fail(cell):
        raise OSError("No space left on device")

    monkeypatch.setattr(cells, "_inert", fail)
    assert "No space left" in run("transport", "a.csv", "b.csv", "-o", "plan.csv", code=1).stderr
    assert (Path("plan.csv").read_text(), len(list(Path().iterdir()))) == ("old", 3)


def test_colours_are_transferred_and_alpha_is_kept(random):
    pixels = np.dstack([random.normal(90, 18, (60, 50, 3)).clip(0, 255), random.integers(1, 256, (60, 50))]).astype(
        np.uint8
    )
    wanted = random.normal([190, 120, 60], [10, 25, 12], (40, 70, 3)).clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels).save("a.png")
    Image.fromarray(wanted).save("b.png")
    run("transfer-color", "a.png", "b.png", "-o", "out.png")
    found = np.asarray(Image.open("out.png"))
    assert np.array_equal(found[..., 3], pixels[..., 3])
    assert found[..., :3].mean((0, 1)) == approx(wanted.mean((0, 1)), abs=1)
    assert found[..., :3].std((0, 1)) == approx(wanted.std((0, 1)), abs=2)
    assert np.array_equal(monge.transfer_color(wanted, wanted), wanted)
    assert "has transparency" in refusal("transfer-color", "a.png", "b.png", "-o", "out.jpg")


def test_names_cannot_steer_the_terminal():
    assert "\x1b" not in refusal("distance", "\x1b]0;title\x07.csv", "b.csv")
