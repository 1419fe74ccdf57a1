"""Tables as people save them give the clean file's points, or an error that names the place."""

from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pytest import approx

import monge
from monge.io import Options, files
from tests.command import distance, refusal

pytestmark = pytest.mark.usefixtures("folder")

CLEAN = "x,y,mass\n0.5,-1200.25,2\n1.5,3,1\n-2.25,4,3\n7,0.125,4\n"
POINTS, MASSES = [[0.5, -1200.25], [1.5, 3], [-2.25, 4], [7, 0.125]], [2, 1, 3, 4]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def prefixed(header, cells):
    return "".join(f"{cell},{line}\n" for cell, line in zip([header, *cells], CLEAN.splitlines(), strict=True))


SAVED = {
    "semicolons and decimal commas": EUROPEAN,
    "grouped thousands": EUROPEAN.replace("-1200", "−1.200"),
    "quoted thousands": CLEAN.replace("-1200.25", '"-1,200.25"'),
    "quoted decimal commas": "\n".join(",".join(f'"{c}"' for c in line.split(";")) for line in EUROPEAN.splitlines()),
    "an empty column of remarks": CLEAN.replace("mass", "mass,remarks"),
    "full-width digits": CLEAN.replace("1.5", "１．５"),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned with spaces": "  " + CLEAN.replace(",", "    "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac lines": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": prefixed("Straße", ["é", "ü", "ñ", "ø"]).encode("cp1252"),
    "a stated separator": "sep=;\n" + EUROPEAN,
    "titles": "Survey of 2024,,\nExported,2024\n\n" + CLEAN,
    "empty rows and columns": "\n".join(f",{line},,\n,,," for line in CLEAN.splitlines()),
    "a row of units": CLEAN.replace("mass\n", "mass\nmm,mm,kg\n"),
    "savetxt": "# made today\n# " + CLEAN.replace(",", " "),
    "two files joined": CLEAN.replace("-2.25", "x,y,mass\n-2.25"),
    "capitals": CLEAN.replace("x,y,mass", "X, Y ,Weight (kg)"),
    "another order": "mass,y,x\n" + "".join(f"{m},{y},{x}\n" for (x, y), m in zip(POINTS, MASSES, strict=True)),
    "numeric ids": prefixed("Sample_ID", [101, 205, 309, 4]),
    "labels": prefixed("site", ["a", '"b, c"', "NA", "#4"]),
    "pandas' index": prefixed("", range(4)),
    "R's row names": prefixed("", ['"a"', '"b"', '"c"', '"d"'])[1:],
}


def read(content, name="b.csv", **options):
    Path("a.csv").write_text(CLEAN)
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return monge.io.read(["a.csv", name], Options(**options))


@pytest.mark.parametrize("way", SAVED)
def test_each_way_of_saving_gives_the_clean_points(way):
    points, masses = read(SAVED[way]).measures[1]
    assert (points.tolist(), masses.tolist()) == (POINTS, MASSES)


def test_what_is_left_out_is_said():
    notes = "\n".join(read("My survey\n" + SAVED["labels"]).notes)
    assert "b.csv: row 1 is taken as a title" in notes
    assert "b.csv: column 'site' is not a coordinate" in notes


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("1.5", "1.5x"), "row 3, column 'x': '1.5x' is not a finite number"),
        (CLEAN.replace("0.5", "O.5"), "row 2, column 'x': 'O.5' is not"),
        (CLEAN.replace("1.5", ""), "row 3, column 'x': the cell is empty"),
        (CLEAN.replace("1.5", "NaN"), "row 3, column 'x': 'NaN'"),
        (CLEAN.replace("0.5,", "#DIV/0!,"), "row 2, column 'x': '#DIV/0!'"),
        (CLEAN.replace(",3,1", ",3"), "row 3, column 'mass': the cell is empty"),
        (CLEAN.replace("1.5,", "1,5,"), "row 1 has 3 names for 4 columns"),
        (CLEAN.replace(",3,1", ",3,-1"), "row 3, column 'mass': a mass must not be negative"),
        (CLEAN + "Source: our survey\n", "row 6, column 'x': 'Source: our survey'"),
        (SAVED["labels"] + "Total,6.75,-1193,10\n", "row 6, 'Total', looks like a summary"),
        (EUROPEAN.replace("1,5", "1.5"), "row 3, column 'x': '1.5' has another decimal mark"),
        ("x;y\n1.234;5\n2;7.500\n", "row 2: '1.234' could have a decimal mark or a thousands mark"),
        ('x,y\n"1,234",5\n2,7\n', "row 2: '1,234' could have"),
        ("x\n1,5\n2,25\n", "two columns, or one with decimal commas"),
        ("0,1\n0.5,0.25\n1.5,2.0\n", "row 1 could be a point or the columns' names"),
        ("1,.5,.2\n2,.1,.3\n3,.7,.1\n4,.2,.2\n", "column 1 could be a coordinate, a mass or a label"),
        ("x,y,intensity\n1,2,3\n4,5,6\n", "column 'intensity' could be a coordinate, a mass or a label"),
        ("u,v\n1,5 cm\n2,7 cm\n", "row 2, column 'v': '5 cm' is not a plain number"),
        ("x,y,mass,weight\n1,2,3,4\n", "could each be the mass"),
        ("x,y,mass\n1,2,\n3,4,\n", "row 2, column 'mass': the cell is empty"),
        ("NaN\n1\n2\n", "row 1, column 1: 'NaN'"),
        ("x,X\n1,2\n", "have a name twice"),
        ("u,v\n1,2\n", "b.csv has the coordinates ['u', 'v'], but a.csv has ['x', 'y']"),
        ("1.5,2,3\n", "b.csv has 3 coordinates, but a.csv has 2"),
        ("x,y,mass\n1,2,0\n", "total mass of 0"),
        ("x,y\n", "no column of numbers"),
        ("", "it is empty"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(content, message):
    Path("a.csv").write_text(CLEAN)
    Path("b.csv").write_text(content)
    said = refusal("distance", "a.csv", "b.csv")
    assert message in said
    assert "b.csv" in said


def test_options_settle_what_is_ambiguous():
    def points(content, **options):
        Path("c.csv").write_text(content)
        return monge.io.read(["c.csv"], Options(**options)).measures[0].points.tolist()

    assert points("x;y\n1.234;5\n", decimal="comma") == [[1234, 5]]
    assert points("x;y\n1.234;5\n", decimal="point") == [[1.234, 5]]
    assert points("x\n1,5\n2\n", decimal="comma") == [[1.5], [2]]
    assert points("0,1\n0.5,0.25\n", header=True) == [[0.5, 0.25]]
    assert points("0,1\n0.5,0.25\n", header=False) == [[0, 1], [0.5, 0.25]]
    assert points("id,height,weight\n1,170,65\n", columns="weight,2") == [[65, 170]]
    assert points("x,y,intensity\n1,2,3\n", mass_column="Intensity") == [[1, 2]]


def test_latitude_and_longitude_are_on_the_globe():
    Path("a.csv").write_text("Longitude,Latitude\n179.5,0\n")
    Path("b.csv").write_text("lat,lon\n0,-179.5\n")
    assert distance("a.csv", "b.csv") == approx(6371.0088 * np.pi / 180)


def test_workbooks_and_parquet():
    frame = pd.DataFrame(np.column_stack([POINTS, MASSES]), list("abcd"), ["x", "y", "mass"])
    frame.to_parquet("b.parquet")
    frame.iloc[[3, 1, 0, 2]].reset_index(drop=True).iloc[[2, 1, 3, 0]].to_parquet("shuffled.parquet")
    frame.to_excel("b.xlsx", startrow=2, startcol=1)
    for name in "b.parquet", "shuffled.parquet", "b.xlsx":
        assert [part.tolist() for part in read(None, name).measures[1]] == [POINTS, MASSES]
    book = openpyxl.load_workbook("b.xlsx")
    book.copy_worksheet(book.active)["C4"] = "=1+1"
    book.save("b.xlsx")
    assert "several sheets with numbers" in refusal("distance", "a.csv", "b.xlsx")
    assert distance("a.csv", "b.xlsx:Sheet1") == 0
    assert "row 4, column 'x': the cell is empty" in refusal("distance", "a.csv", "b.xlsx:Sheet1 Copy")
    Path("c.xlsx").write_text(CLEAN)
    assert "c.xlsx cannot be read: it is damaged" in refusal("distance", "a.csv", "c.xlsx")


def test_a_table_over_the_limit_is_refused_unread():
    with open("big.csv", "wb") as file:
        file.truncate(files.MOST_TABLE_BYTES + 10**6)
    assert "big.csv: it holds 201 MB, and the limit is 200 MB" in refusal("distance", "big.csv", "big.csv")
