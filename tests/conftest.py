import json
import zipfile
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from forms import plain_cohort

import mcnet
from mcnet.cli import main
from mcnet.cohort.phantoms import write_phantoms

ROOT = Path(__file__).parents[1]
torch.set_num_threads(1)  # The networks here are too small for threads to pay.


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def run(capsys):
    """The command line, in this process."""

    def call(*arguments):
        capsys.readouterr()
        return Outcome(main([str(argument) for argument in arguments]), *capsys.readouterr())

    return call


@pytest.fixture(scope="session")
def clean_run(tmp_path_factory):
    """A run folder whose model has learned the clean case."""
    root = tmp_path_factory.mktemp("clean")
    plain_cohort(root / "data", labelled=3, unlabelled=2)
    (root / "data" / "dataset.json").write_text('{"labels": {"background": 0, "big": 1, "small": 2}}')
    mcnet.train(root / "data", root / "run", steps=120, learning_rate=0.02, patch=(16, 32, 32))
    return root / "run"


@pytest.fixture(scope="session")
def model(clean_run):
    return mcnet.load(clean_run)


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    """Tiny ones: 4 labelled, 4 unlabelled and 3 held out."""
    root = tmp_path_factory.mktemp("phantoms")
    write_phantoms(root, 4, 4, 3, (16, 16, 16))
    return root


@pytest.fixture(scope="session")
def real_formats(tmp_path_factory):
    archive = ROOT.parent / "shared" / "data" / "formats.zip"
    if not archive.exists():
        pytest.skip("the archive of real sample files is not beside the checkout")
    root = tmp_path_factory.mktemp("real")
    zipfile.ZipFile(archive).extractall(root)
    return root / "formats"
