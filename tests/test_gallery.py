import runpy
from pathlib import Path

import pytest
from PIL import Image


@pytest.mark.parametrize("name", ["two_gaussians", "ellipses", "clouds"])  # the others need large downloads
def test_an_example_draws_its_picture(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "gallery" / f"{name}.py"))
    assert Image.open(f"{name}.png").convert("L").getextrema() == (0, 255)
