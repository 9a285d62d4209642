import json

import pytest


@pytest.fixture(scope="session")
def vectors(public_data):
    return json.loads((public_data / "astp/vectors/seal-constructions.json").read_text())
