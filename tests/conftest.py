import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests run side by side, and their matrices are small


@pytest.fixture(scope="session")
def data_folder():
    folder = os.environ.get("SPDSL_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("SPDSL_TEST_DATA does not name the folder of reference data")
    return Path(folder)


@pytest.fixture(scope="session")
def reference(data_folder):
    """Loads a reference model; they are kept beside the data."""
    import spdsl

    return lambda name, **data: spdsl.load(data_folder.parent / "models" / f"{name}.spd", data)


@pytest.fixture(scope="session")
def problems():
    return Path(__file__).parents[1] / "problems"


@pytest.fixture(scope="session")
def example(problems):
    import spdsl

    return lambda name, **data: spdsl.load(problems / f"{name}.spd", data)


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command line in an empty folder."""
    from spdsl.cli.main import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        status = main([str(each) for each in arguments])
        return Ran(status, *capsys.readouterr())

    return run
