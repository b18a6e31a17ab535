"""What every test shares: a private cache, the GPU marker, and the files that cannot be committed."""

import os
from pathlib import Path

import pytest

os.environ["CODEDIFF_VERIFY_IR"] = "1"  # every pass on LLVM IR is followed by the verifier
_AT_START = dict(os.environ)


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COLUMNS", "120")  # text views wrap at the terminal's width
        patch.setenv("CODEDIFF_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        if not os.environ.get("CIQ_SEARCH_SPACES_DIR"):  # an empty mirror keeps CompileIQ off the network
            patch.setenv("CIQ_SEARCH_SPACES_DIR", str(tmp_path_factory.mktemp("no-spaces")))
        yield


@pytest.fixture(scope="session", autouse=True)
def no_stand_in_beside_a_gpu():
    """Numba keeps each driver function that it has called, so real and stand-in ones would mix in one process."""
    from codediff.toolchain.device import gpu_arch

    def skip(*_):
        pytest.skip("Numba's stand-in for a GPU cannot be used on a machine that has one")

    with pytest.MonkeyPatch.context() as patch:
        for name in ("standing_in", "for_host_code") if gpu_arch() else ():
            patch.setattr(f"codediff.frontends.numba.gpu.launch.absent_gpu.{name}", skip)
        yield


def pytest_runtest_setup(item):
    from codediff.toolchain.device import gpu_arch

    if item.get_closest_marker("gpu") and gpu_arch() is None:
        pytest.skip("needs an NVIDIA GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CODEDIFF_REQUIRE_ALL") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"CODEDIFF_REQUIRE_ALL is set. {report.longrepr[-1]}"
    return report


def _folder_from(variable):
    if not _AT_START.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(_AT_START[variable])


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
