"""A content hash changes with everything that affects behaviour, and with nothing else."""

import os
import subprocess
import sys

import pytest
from support import define_notebook_class

from bmi_gym.user_code.hashing import hash_objects, hash_package_source

CELL = """
import collections, dataclasses, enum, functools, logging, re, threading
import numpy as np

OPTIONS, SIZES, NAMES = {"gain": 1, "nested": [np.arange(3)]}, [2, 5], {"left", "right", "up"}
LOCK, LOG, PATTERN = threading.Lock(), logging.getLogger("mine"), re.compile("a+")
RNG = np.random.default_rng(7)

class Mode(enum.Enum):
    FAST = 11

@dataclasses.dataclass(slots=True)
class Limits:
    high: float = 0.75

@functools.cache
def scale(x, factor=4):
    return factor * x

class Base:
    _private = 13

    @staticmethod
    def shift(x):
        return x + 1

    @property
    def offset(self):
        return 17

class Mine(Base):
    def __init__(self):
        self.history, self.limits = collections.deque([19], maxlen=23), Limits()
        self.transform, self.cycle = functools.partial(pow, exp=29), self

    def act(self, counts):
        with LOCK:
            LOG.debug("%s", (NAMES, PATTERN, Mode.FAST, RNG))
        return [OPTIONS["gain"] * np.sin(scale(self.shift(x))) / SIZES[0] for x in counts[0:2]]
"""
EDITS = [
    *(("np.sin", "np.cos"), ('"gain": 1', '"gain": 2'), ("arange(3)", "arange(4)")),
    *(("[2, 5]", "[3, 5]"), ('"up"', '"down"'), ("a+", "b+"), ("rng(7)", "rng(8)")),
    *(("= 11", "= 12"), ("0.75", "0.5"), ("factor=4", "factor=5"), ("= 13", "= 14")),
    *(("x + 1", "x - 1"), ("return 17", "return 18"), ("[19]", "[20]"), ("=23", "=24")),
    *(("=29", "=30"), ("0:2", "2:4")),
]


def hash_cell(source):
    return hash_objects(define_notebook_class(source)())["state"]


@pytest.mark.parametrize(("old", "new"), EDITS)
def test_any_edit_to_a_notebooks_cell_changes_the_hash(old, new):
    assert (
        hash_cell(CELL) == hash_cell("\n# A comment.\n" + CELL) != hash_cell(CELL.replace(old, new))
    )


def test_the_hash_is_the_same_in_another_process():
    code = (
        "from bmi_gym.user_code.hashing import hash_objects; variables = {'__name__': '__main__'};"
        f"exec({CELL!r}, variables); print(hash_objects(variables['Mine']())['state'])"
    )
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.strip() == hash_cell(CELL)


def test_a_network_is_hashed_by_its_weights():
    torch = pytest.importorskip("torch")

    def hash_network(seed):
        torch.manual_seed(seed)
        return hash_objects(torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU()))

    assert hash_network(0) == hash_network(0) != hash_network(1)


def test_a_packages_digest_follows_its_content_and_not_its_location(tmp_path, monkeypatch):
    digests = []
    for index, content in enumerate([b"GAIN = 1\n", b"GAIN = 1\r\n", b"GAIN = 2\n"]):
        (package := tmp_path / str(index) / "hashed_package").mkdir(parents=True)
        (package / "__init__.py").touch()
        (package / "decoder.py").write_bytes(content)
        monkeypatch.syspath_prepend(package.parent)
        digests.append(hash_package_source.__wrapped__("hashed_package"))
    assert digests[0] == digests[1] != digests[2]
