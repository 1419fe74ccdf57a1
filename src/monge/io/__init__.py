"""Reading and writing users' files."""

from monge.io.inputs import Inputs, read
from monge.io.measure import Options
from monge.io.meshes import read_mesh
from monge.io.words import read_vectors

__all__ = ["Inputs", "Options", "read", "read_mesh", "read_vectors"]
