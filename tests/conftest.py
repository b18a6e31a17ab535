"""What every test shares: a private cache, the GPU marker, and the files that cannot be committed."""

import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CODEDIFF_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def pytest_runtest_setup(item):
    from codediff.toolchain.device import gpu_arch

    if item.get_closest_marker("gpu") and gpu_arch() is None:
        pytest.skip("needs an NVIDIA GPU")


def _folder_from(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def samples():
    """The folder of other projects' PTX and SASS files."""
    return _folder_from("CODEDIFF_SAMPLES")


@pytest.fixture(scope="session")
def search_spaces():
    """The local mirror of CompileIQ's search spaces."""
    return _folder_from("CIQ_SEARCH_SPACES_DIR")


@pytest.fixture(scope="session")
def acf(search_spaces):
    """A real ACF, drawn from CompileIQ's ptxas space."""
    from codediff.tuning.compileiq import AcfSource

    with AcfSource(seed=0) as source:
        return source.ask()[0].acf
