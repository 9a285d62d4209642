"""List the wire types' free-text fields, and fill each with a unique marker."""

import hashlib
import re

import msgspec.inspect as types

from intentlog.api.openapi import _contracts
from intentlog.features.state.rules.events import Packet, SourceEvent
from intentlog.features.state.rules.messages import Message
from intentlog.protocol.operations.base import Operation
from intentlog.protocol.operations.consult import Transcript
from intentlog.protocol.wire import Intent, Upload
from tests.support.api import operations

# What no erasure takes, in the words of docs/reference/erasure.md, which gives the reasons.
PERMANENT = {
    "Names of agents, people and witnesses": """
        Open.agent Append.agent AddSignal.agent AddContext.agent Consult.agent AddCodicil.agent
        Consult.consulted_agent RaiseGate.agent DecideGate.agent MakeCommit.agent Govern.agent
        Ingest.agent Review.agent Upload.agent NewDraft.agent Delegate.agent EndDelegation.agent
        Mark.agents NewWitnessRecord.witness_id ?actor AppendMessage.agent AddMessageContext.agent
        AddMessageData.agent SaveCheckpoint.agent AddItems.agent RecordModelCall.agent
        RecordToolCall.agent PutDocument.agent
    """,
    "Media types": """
        Append.media_type AddSignal.media_type AddContext.media_type Consult.media_type
        AddCodicil.media_type RaiseGate.media_type DecideGate.media_type Ingest.media_type
        Review.media_type Upload.media_type AppendMessage.media_type AddMessageContext.media_type
        AddMessageData.media_type SaveCheckpoint.media_type AddItems.media_type
        RecordModelCall.media_type RecordToolCall.media_type
    """,
    "An erasure's authority, request id and `by`": """
        Erase.authority Erase.request_id Erase.by
        WorkspaceErasure.authority WorkspaceErasure.request_id WorkspaceErasure.by
        BulkErasureRequest.authority BulkErasureRequest.request_id BulkErasureRequest.by
        DocumentErasure.authority DocumentErasure.request_id DocumentErasure.by
    """,
    "The name of what recorded a message": "MessageKey.source",
    "A witness's record": """
        NewWitnessRecord.node_type NewWitnessRecord.role_detail NewWitnessRecord.signature_scheme
    """,
    "Names of branches, workspaces, marks and policies": """
        Write.branch Write.base Promote.branch Promote.base CreateBranch.branch CreateBranch.start
        DeleteBranch.branch Merge.source Merge.branch Merge.workspace Propose.branch
        Delegate.on_branch NewDraft.branch NewDraft.base ProposePolicy.name RatifyPolicy.name
        RetirePolicy.name PlaceMark.name LiftMark.name
    """,
    "The path of a mark, and the scope of a delegation": "Mark.path Delegate.scope",
}
PERMANENT_FIELDS = {field for fields in PERMANENT.values() for field in fields.split()}

# The shapes that an operation's content can have. Route bodies are found from the routes.
_CONTENTS = (Message, SourceEvent, Packet, Transcript)
_PREFIX = "zqmarkedtext"
_HEX = re.compile(r"(\\A|\^)\(?(\?:)?\[0-9a-f")  # A digest or a nonce has no room for words.


def bodies():
    """Return the type of each route's body, by the route's method and path."""
    routes = operations()  # First, since this loads the features' routes.
    by_summary = {contract.summary: contract.body for contract in _contracts.values()}
    return {route: by_summary[operation["summary"]] for route, operation in routes.items()}


def text_parameters(operation):
    def is_text(schema):
        if "anyOf" in schema:
            return any(map(is_text, schema["anyOf"]))
        return schema.get("type") == "string" and not {"enum", "const", "format"} & schema.keys()

    given = operation.get("parameters", ())
    return [one["name"] for one in given if one["in"] == "query" and is_text(one["schema"])]


def text_fields():
    """Return every field in which a caller can send text, as `Type.field` or `?parameter`."""
    found, seen = set(), set()

    def visit(info):
        if not isinstance(info, types.StructType):
            for inner in _inner_types(info):
                visit(inner)
        elif info.cls not in seen and not _only_the_service_sends(info.cls):
            seen.add(info.cls)
            if issubclass(info.cls, Operation) and info.cls.takes_content:
                found.add(f"{info.cls.__name__}.content")
            for field in info.fields:
                if _example(field.type, "text") is not None:
                    found.add(f"{info.cls.__name__}.{field.name}")
                visit(field.type)

    for root in (Intent, Upload, *_CONTENTS, *filter(None, bodies().values())):
        visit(types.type_info(root))
    return found | {f"?{name}" for one in operations().values() for name in text_parameters(one)}


class Markers:
    """Builds wire values with a unique marker in each text field, and records the markers."""

    def __init__(self):
        self.fields = {}  # By marker.
        self.group = ""  # Tells apart the markers of one field.

    def text(self, field, group=None):
        named = (group or self.group, field)
        marker = _PREFIX + hashlib.sha256(repr(named).encode()).hexdigest()[:10]
        self.fields[marker] = named
        return marker

    def filled(self, kind, **given):
        """A function in `given` is passed the field's marker. Permanent fields get none."""
        shaped = {
            name: value(self.text(f"{kind.__name__}.{name}")) if callable(value) else value
            for name, value in given.items()
        }
        return kind(**dict(self.examples(kind, given)), **shaped)

    def examples(self, kind, without=()):
        """Yield the name and a marked value of each field that is not permanent."""
        for field in types.type_info(kind).fields:
            name = f"{kind.__name__}.{field.name}"
            wanted = field.name not in without and name not in PERMANENT_FIELDS
            if wanted and _example(field.type, "text") is not None:
                yield field.name, _example(field.type, self.text(name))

    def found_in(self, data, spellings):
        if not any(spelling in data for spelling in spellings(_PREFIX.encode())):
            return set()  # The index's files are too large to search for each marker.
        return {
            field
            for marker, field in self.fields.items()
            if any(spelling in data for spelling in spellings(marker.encode()))
        }


def _only_the_service_sends(kind):
    return issubclass(kind, Operation) and kind.scope is None


def _inner_types(info):
    names = ("type", "key_type", "value_type", "item_type")
    one_each = [getattr(info, name) for name in names if hasattr(info, name)]
    return [*one_each, *getattr(info, "types", ()), *getattr(info, "item_types", ())]


def _example(info, text):
    """Return a value of this type with `text` in every text field, or None if it has none."""
    match info:
        case types.StrType():
            return None if _HEX.match(info.pattern or "") else text
        case types.BytesType() | types.RawType():
            return text.encode()
        case types.AnyType():
            return {text: text}
        case types.DictType():
            key, value = _example(info.key_type, text), _example(info.value_type, text)
            return None if key is None and value is None else {key: value}
        case types.CollectionType():
            return None if (item := _example(info.item_type, text)) is None else [item]
    return next(filter(None, (_example(inner, text) for inner in _inner_types(info))), None)
