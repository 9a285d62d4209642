"""Print the service's OpenAPI document and its error classes as JSON. Nothing is connected to."""

import json
import sys

from intentlog.api.app import make_app
from intentlog.api.openapi import document
from intentlog.protocol.errors import IntentlogError, errors_by_code
from intentlog.settings import Settings

_UNUSED_STORES = {
    "INTENTLOG_POSTGRES_URL": "postgresql://localhost/unused",
    "INTENTLOG_REDIS_URL": "redis://localhost",
    "INTENTLOG_S3_URL": "s3://unused",
    "INTENTLOG_QDRANT_URL": "http://localhost",
}


def errors():
    """Yield each error after all those that it extends."""
    for kind in sorted(errors_by_code().values(), key=lambda kind: len(kind.__mro__)):
        if kind is not IntentlogError:
            bases = [base for base in kind.__mro__[1:] if base in errors_by_code().values()]
            yield {
                "name": kind.__name__,
                "code": kind.code,
                "doc": (kind.__doc__ or "").partition("\n")[0],
                "extends": bases[0].__name__,
                "kinds": [base.code for base in bases],
            }


app = make_app(None, Settings.from_env(_UNUSED_STORES))
json.dump({"openapi": document(app), "errors": list(errors())}, sys.stdout)
