"""One JupyterLab server and one browser for each file of browser tests, and a tab for each test."""

import pytest

from tests.support.files import spilling


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    from tests.support.lab import chromium, server  # late, since a GPU host has no JupyterLab

    folder = tmp_path_factory.mktemp("lab")
    (folder / "k.ptx").write_text(spilling(120))
    with chromium() as browser, server(folder) as (address, token):
        yield browser, folder, address, token


@pytest.fixture
def lab(served):
    from tests.support.lab import Lab

    lab = Lab(*served)
    yield lab
    assert [url for url in lab.requested if not url.startswith(("http://127.0.0.1:", "data:", "blob:"))] == []
    lab.page.close()
