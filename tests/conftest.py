import os
from pathlib import Path

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests run side by side, and their matrices are small


@pytest.fixture(scope="session")
def data_folder():
    folder = os.environ.get("SPDSL_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("SPDSL_TEST_DATA does not name the folder of reference data")
    return Path(folder)
