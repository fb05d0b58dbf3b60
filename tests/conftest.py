import logging
import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public datasets named by SUBPHENO_DATA."""
    folder = os.environ.get("SUBPHENO_DATA", "")
    if not folder or not Path(folder).is_dir():
        pytest.skip("SUBPHENO_DATA does not name the folder of public datasets")
    return Path(folder).resolve()


@pytest.fixture
def study(tmp_path, monkeypatch):
    """An empty study as the current directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def no_figures(monkeypatch):
    """Skip drawing, which takes most of a small step's time."""
    monkeypatch.setattr("subpheno.report.style.render", lambda plot, stamp: (b"png", b"pdf"))


@pytest.fixture
def one_process(monkeypatch):
    """Commands start no workers, which take longer to start than a small step takes to run."""
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")


@pytest.fixture
def said(caplog):
    """What the steps have printed so far."""
    caplog.set_level(logging.INFO, "subpheno")
    return lambda: caplog.text
