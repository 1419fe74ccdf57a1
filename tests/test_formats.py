"""Arrays, volumes, meshes and documents, through the command."""

import pickle
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import trimesh
from pytest import approx
from scipy.io import loadmat, savemat

import monge
from tests.command import distance, refusal, run

pytestmark = pytest.mark.usefixtures("folder")


def test_arrays(random):
    x = random.random((9, 2))
    np.save("a.npy", np.asfortranarray(x).astype(">f8"))
    np.savez("b.npz", points=x + [3, 4], masses=np.ones(9))
    savemat("c.mat", {"points": x + [0, 1], "weight": np.ones(9)})
    savemat("d.mat", {"first": x, "second": x + [2, 0]})
    assert [distance("a.npy", name) for name in ("b.npz", "c.mat", "d.mat:second")] == approx([5, 1, 2])
    assert "it holds the arrays ['first', 'second']" in refusal("distance", "a.npy", "d.mat")
    np.save("e.npy", np.eye(5))
    np.save("f.npy", np.eye(5)[::-1])
    assert "could be points or masses on a grid" in refusal("distance", "e.npy", "f.npy")
    assert distance("e.npy", "f.npy", "--arrays", "points") == 0
    assert distance("e.npy", "f.npy", "--arrays", "grid") == approx(
        monge.wasserstein(monge.Grid((5, 5)), np.eye(5), np.eye(5)[::-1])
    )
    run("barycenter", "a.npy", "b.npz", "-o", "mean.mat")
    assert loadmat("mean.mat")["points"].mean(0) == approx(x.mean(0) + [1.5, 2])


class Trap:
    def __reduce__(self):
        return Path("unpickled").touch, ()


@pytest.mark.parametrize("name", ["a.npy", "b.npz", "c.npy"])
def test_nothing_is_unpickled(name):
    np.save("a.npy", np.array([Trap()]))
    np.savez("b.npz", points=np.array([Trap()]))
    Path("c.npy").write_bytes(pickle.dumps(Trap()))
    assert "Python objects are never loaded" in refusal("distance", name, name)
    assert not Path("unpickled").exists()


def volume(name, place, affine, value=1.0, units="mm"):
    masses = np.zeros((9, 8, 7), np.float32)
    masses[place] = value
    (image := nib.Nifti1Image(masses, affine)).header.set_xyzt_units(units)
    image.header["descrip"] = "a patient's name"
    image.to_filename(name)


def test_volumes_keep_their_spacing_and_their_place():
    affine = np.array([[0, -2, 0, 10], [1.5, 0, 0, -20], [0, 0, 3, 5], [0, 0, 0, 1]])
    volume("a.nii", (1, 1, 1), affine)
    volume("b.NII.GZ", (3, 3, 1), np.diag([1e-3, 1e-3, 1e-3, 1]) @ affine, 3, "meter")
    assert distance("a.nii", "b.NII.GZ") == approx(5)
    run("barycenter", "a.nii", "b.NII.GZ", "--blur", 0, "-o", "mean.nii.gz")
    mean = nib.load("mean.nii.gz")
    assert (mean.affine, mean.get_fdata()[2, 2, 1], mean.header["descrip"]) == (approx(affine), approx(2), b"")
    run("interpolate", "a.nii", "b.NII.GZ", "--frames", 3, "--blur", 0, "-o", "series.nii")
    assert nib.load("series.nii").get_fdata()[2, 2, 1] == approx([0, 2, 0])
    run("pairwise", "series.nii", "-o", "matrix.npy")
    assert np.load("matrix.npy")[0] == approx([0, 2.5, 5])
    volume("flipped.nii", (1, 1, 1), affine @ np.diag([-1, 1, 1, 1]))
    assert "flipped.nii has another affine than a.nii" in refusal("distance", "a.nii", "flipped.nii")
    volume("masked.nii", ([1, 0, 2], 1, 1), affine, [1, np.nan, -4])
    assert "masked.nii[0, 1, 1] is NaN" in refusal("distance", "a.nii", "masked.nii")
    assert distance("a.nii", "masked.nii", "--clip") == 0


def test_a_volume_that_claims_to_be_vast_is_refused_unread():
    (header := nib.Nifti1Header()).set_data_shape((2000, 2000, 2000))
    Path("vast.nii").write_bytes(header.binaryblock + bytes(100))
    assert "8,000,000,000 numbers" in refusal("distance", "vast.nii", "vast.nii")


def gifti(name, *arrays):
    darrays = [nib.gifti.GiftiDataArray(data, intent) for data, intent in arrays]
    nib.GiftiImage(darrays=darrays).to_filename(name)


def test_meshes_as_shapes_and_as_supports():
    ball = trimesh.creation.icosphere(1)
    ball.export("a.ply")
    ball.export("ascii.ply", encoding="ascii")
    ball.copy().apply_translation([0, 3, 4]).export("b.obj")
    gifti("c.surf.gii", (ball.vertices.astype(np.float32), "pointset"), (ball.faces.astype(np.int32), "triangle"))
    assert [distance("a.ply", name) for name in ("b.obj", "c.surf.gii", "ascii.ply")] == approx([5, 0, 0], abs=1e-3)
    run("barycenter", "a.ply", "b.obj", "-o", "mean.ply")
    assert distance("a.ply", "mean.ply") == approx(2.5, abs=1e-4)
    spots, mesh = np.eye(42, dtype=np.float32)[[0, 17]], monge.Mesh(ball.vertices, ball.faces)
    gifti("u.func.gii", (spots[0], "none"))
    np.savetxt("v.txt", spots[1])
    for surface in "a.ply", "b.obj", "c.surf.gii":
        assert distance("u.func.gii", "v.txt", "--mesh", surface) == approx(mesh.toarray()[0, 17] ** 0.5, rel=1e-5)
    expected = monge.barycenter(mesh, spots).masses
    for output in "mean.func.gii", "mean.ply", "mean.csv":
        run("barycenter", "u.func.gii", "v.txt", "--mesh", "a.ply", "-o", output)
        assert monge.io.read([output], monge.io.Options(mesh=Path("a.ply"))).measures[0] == approx(expected, abs=1e-4)
    assert "give that with --mesh" in refusal("distance", "u.func.gii", "u.func.gii")


def test_an_obj_keeps_the_order_of_its_vertices():
    vertices = "v 0 0 0\nv 9 9 9\nv 1 0 0\nv 1 1 0\nv 0 1 0\nv 2 0 0\nvt 0 0\nvt 1 1\nvn 0 0 1\n"
    Path("a.obj").write_text(
        f"mtllib gone.mtl\n{vertices}usemtl a\nf 1/1/1 3/2/1 4/1/1 5/2/1\ng b\nusemtl b\nf 3/1/1 6/1/1 4/2/1\n"
    )
    mesh = monge.io.read_mesh("a.obj")
    assert (mesh.vertices[:, 0].tolist(), mesh.areas.sum()) == ([0, 9, 1, 1, 0, 2], approx(1.5))


VECTORS = "cat 0 0\ndog 3 4\n. . . 7 7\nParis 10 0\nnan 1 1\ncafé 0 2\n"


@pytest.mark.parametrize(
    "vectors", [VECTORS, "6 2\n" + VECTORS.replace("\n", " \r\n"), "\ufeff" + VECTORS.replace(" 0", "\t0")]
)
def test_word_movers_distance(vectors):
    Path("vectors.txt").write_text(vectors, "utf-8", newline="")
    Path("a.txt").write_text("Cat, cat’s; zzz!", "utf-8")
    Path("b.txt").write_text("dog Paris cafe\u0301 CAFÉ", "utf-16")
    done = run("distance", "a.txt", "b.txt", "--vectors", "vectors.txt")
    assert float(done.stdout) == approx((5 + 10 + 2 + 2) / 4)
    assert "a.txt: 3 words, of which 1 have no vector, such as ['zzz']" in done.stderr
    assert monge.io.read_vectors("vectors.txt")[0][2:5] == [". . .", "Paris", "nan"]


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        (b"7 2\n" + VECTORS.encode(), "promises 7 words"),
        (b"a 1 2\ncat 1\n", "line 2 is not"),
        (b"1 2\ncat \x80\xff", "binary=False"),
        (b"a 1 2", "has no word"),
    ],
)
def test_bad_vectors(vectors, message):
    Path("vectors.txt").write_bytes(vectors)
    Path("a.txt").write_text("cat")
    assert message in refusal("distance", "a.txt", "a.txt", "--vectors", "vectors.txt")


@pytest.mark.parametrize(("module", "arguments", "extra"), [
    ("nibabel", "distance a.nii a.nii", "files"),
    ("openpyxl", "pairwise a.nii -o out.xlsx", "files"),
    ("distributed", "pairwise a.nii -o out.csv --scheduler tcp://127.0.0.1:1", "dask"),
])  # fmt: skip
def test_a_missing_extra_is_named(monkeypatch, module, arguments, extra):
    volume("a.nii", (1, 1, 1), np.eye(4))
    monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install '.[{extra}]'" in run(*arguments.split(), code=4).stderr
    assert [path.name for path in Path().iterdir()] == ["a.nii"]


PLY = "ply\nformat ascii 1.0\nelement vertex 5\nproperty float x\nproperty float y\nproperty float z\n"
CORNERS = "0 0 0\n1 0 0\n1 1 0\n0 1 0\n2 0 0\n"


def test_polygons_and_bare_vertices():
    Path("a.ply").write_text(
        f"{PLY}element face 2\nproperty list uchar int vertex_indices\nend_header\n{CORNERS}4 0 1 2 3\n3 1 4 2\n"
    )
    assert monge.io.read_mesh("a.ply").areas.sum() == approx(1.5)
    Path("b.ply").write_text(f"{PLY}end_header\n{CORNERS}")
    Path("b.obj").write_text("".join(f"v {line}\n" for line in CORNERS.splitlines()))
    assert distance("b.ply", "b.obj") == 0


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.obj", "v 0 0 0\nf 1 2 9\n"), ("a.obj", "v 0 x 0\n"), ("a.obj", "hello"),
     ("a.ply", f"{PLY}end_header\n0 0 0\n"),
     ("a.ply", "hello"), ("a.gii", "hello"), ("a.nii", "hello"), ("a.mat", "hello"),
     ("a.npz", "hello"), ("a.parquet", "hello")],
)  # fmt: skip
def test_a_damaged_file_is_named(name, content):
    Path(name).write_text(content)
    assert name in refusal("distance", name, name)
