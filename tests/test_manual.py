"""The manual names what exists."""

import operator
import re
from pathlib import Path

import monge

ROOT = Path(__file__).parents[1]


def test_the_table_of_topics_names_real_functions_and_tests():
    tests = set(re.findall(r"def (test_\w+)", "".join(path.read_text("utf-8") for path in ROOT.glob("tests/*.py"))))
    names = re.findall(r"`([\w.]+)`", (ROOT / "docs" / "topics.md").read_text("utf-8"))
    assert {name for name in names if name.startswith("test_")} - tests == set()
    assert all(operator.attrgetter(name)(monge) for name in names if not name.startswith("test_"))


def test_each_public_name_is_in_a_guide():
    text = "".join(path.read_text("utf-8") for path in ROOT.glob("docs/*.md"))
    assert [name for name in monge.__all__ if name[0].islower() and not re.search(rf"\b{name}\b", text)] == []
