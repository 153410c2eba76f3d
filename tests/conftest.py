import gc

import numpy as np
import pytest

import strideview as sv

pytest.register_assert_rewrite("support")

from support import IN_FOLDER  # noqa: E402


@pytest.fixture(autouse=True, scope="session")
def shared_files_of_its_own(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        if IN_FOLDER:
            patch.setenv("STRIDEVIEW_SHARED_DIR", str(tmp_path_factory.mktemp("shared é")))
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(20261225)


@pytest.fixture(autouse=True)
def no_lease_outlives_its_test():
    yield
    if sv.lease_stats().leases:
        gc.collect()
    assert sv.lease_stats().leases == 0
