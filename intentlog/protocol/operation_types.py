"""The registry of operations and segment types: the core's, and those that features declare."""

from typing import TYPE_CHECKING, Literal, Union

from intentlog import registry
from intentlog.protocol.operations.append import Append
from intentlog.protocol.operations.archive import Archive
from intentlog.protocol.operations.attach import Attach, StorePart
from intentlog.protocol.operations.attest import AddAnchor, AddWitness
from intentlog.protocol.operations.base import Operation
from intentlog.protocol.operations.close import Close
from intentlog.protocol.operations.codicil import AddCodicil
from intentlog.protocol.operations.consult import Consult
from intentlog.protocol.operations.context import AddContext, DeclareGap
from intentlog.protocol.operations.crystallize import Crystallize
from intentlog.protocol.operations.erase import AddTombstones, Erase
from intentlog.protocol.operations.finish import Finish, FinishIdle
from intentlog.protocol.operations.open import Open
from intentlog.protocol.operations.retention import EraseExpired
from intentlog.protocol.operations.seal import BindEntries, LeaveUnsealed, ProposeSeal, SealEpisode
from intentlog.protocol.operations.signal import AddSignal
from intentlog.protocol.operations.transaction import Transaction

OPERATIONS: tuple[type[Operation], ...] = (
    Open,
    Append,
    AddSignal,
    AddContext,
    Consult,
    Crystallize,
    Finish,
    AddCodicil,
    Archive,
    Erase,
    AddWitness,
    Transaction,
    *registry.load(lambda feature: feature.operations),
    # Only the service makes these.
    StorePart,
    Attach,
    FinishIdle,
    EraseExpired,
    DeclareGap,
    Close,
    BindEntries,
    SealEpisode,
    LeaveUnsealed,
    AddTombstones,
    ProposeSeal,
    AddAnchor,
)

SEGMENT_TYPES = tuple(dict.fromkeys(name for op in OPERATIONS for name in op.segment_types))
TEXT_EXTRACTORS = {name: get for op in OPERATIONS for name, get in op.text_extractors.items()}
SECTION_SPLITTERS = {name: cut for op in OPERATIONS for name, cut in op.section_splitters.items()}
SEARCH_TAGS = {name: get for op in OPERATIONS for name, get in op.search_tags.items()}

# What msgspec validates against. A type checker cannot see into the registry.
if TYPE_CHECKING:
    AnyOperation = Operation
    AnySegmentType = str
else:
    AnyOperation = Union[OPERATIONS]  # noqa: UP007
    AnySegmentType = Literal[SEGMENT_TYPES]
