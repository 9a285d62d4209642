"""Fixtures for the tests of the TypeScript client."""

import pytest

from tests.typescript import package


@pytest.fixture(scope="session")
def build():
    if why := package.why_unusable():
        pytest.skip(why)
    return package.built()
