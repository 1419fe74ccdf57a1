import runpy
from pathlib import Path

import pytest
from PIL import Image

# Three need large downloads.
GALLERY = Path(__file__).parents[1] / "examples" / "gallery"
DRAWN = sorted({script.stem for script in GALLERY.glob("*.py")} - {"cortex", "solids", "words"})


@pytest.mark.parametrize("name", DRAWN)
def test_an_example_draws_its_picture(name, tmp_path, monkeypatch):
    if name == "generator":
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    runpy.run_path(str(GALLERY / f"{name}.py"))
    assert Image.open(f"{name}.png").convert("L").getextrema() == (0, 255)
