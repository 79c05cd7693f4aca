import functools
import shutil

import pytest

from ort_core import genai
from tests.genai import tiny


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    return functools.cache(lambda style: tiny.write(tmp_path_factory.mktemp(style), style))


@pytest.fixture(scope="session")
def models(folders):
    return functools.cache(lambda style: genai.Model(folders(style)))


@pytest.fixture(scope="session")
def model(models):
    return models("grouped")


@pytest.fixture
def folder(folders, tmp_path):
    """A copy to edit."""
    return shutil.copytree(folders("grouped"), tmp_path / "model")
