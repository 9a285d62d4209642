import json

import pytest

from tests.support.authority import LocalAuthority


@pytest.fixture
def tsa(tmp_path):
    with LocalAuthority(tmp_path / "tsa") as running:
        yield running


@pytest.fixture(scope="session")
def vectors(public_data):
    return json.loads((public_data / "astp/vectors/seal-constructions.json").read_text())
