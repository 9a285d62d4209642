# The package's public names. `__init__.py` reads this list, and imports each on first use.

from .client.episode_reader import Snapshot as Snapshot
from .client.pending import Pending as Pending
from .client.sync import SyncPending as SyncPending, SyncSnapshot as SyncSnapshot
from .protocol.errors import (
    AlreadySuperseded as AlreadySuperseded,
    BadSetup as BadSetup,
    CorruptData as CorruptData,
    EpisodeErased as EpisodeErased,
    EpisodeExists as EpisodeExists,
    EpisodeFinished as EpisodeFinished,
    Erased as Erased,
    Forbidden as Forbidden,
    GateOpen as GateOpen,
    IntentlogError as IntentlogError,
    Internal as Internal,
    InvalidRequest as InvalidRequest,
    KeyConflict as KeyConflict,
    KeyErased as KeyErased,
    NotComplete as NotComplete,
    NotFound as NotFound,
    NotSealed as NotSealed,
    OutcomeUnknown as OutcomeUnknown,
    Overtaken as Overtaken,
    QueueFull as QueueFull,
    RateLimited as RateLimited,
    Refused as Refused,
    RuleViolation as RuleViolation,
    StaleTip as StaleTip,
    SubjectErased as SubjectErased,
    TooLarge as TooLarge,
    TooSlow as TooSlow,
    Unauthorized as Unauthorized,
    Unavailable as Unavailable,
    UnknownEpisode as UnknownEpisode,
    UnknownNode as UnknownNode,
    UnsupportedVersion as UnsupportedVersion,
    WriteFailed as WriteFailed,
    WrongStatus as WrongStatus,
)
from .protocol.trust.witness import WitnessRecord as WitnessRecord
from .features.gates.model import (
    GateConcluded as GateConcluded,
    GateInfo as GateInfo,
    NotDecided as NotDecided,
    StaleApproval as StaleApproval,
)
from .features.calls.model import (
    CallInfo as CallInfo,
    CallTotals as CallTotals,
    ModelCall as ModelCall,
    ModelInput as ModelInput,
    ToolCall as ToolCall,
)
from .features.collections.client import Collection as Collection
from .features.collections.model import (
    Document as Document,
    DocumentHit as DocumentHit,
    DocumentReceipt as DocumentReceipt,
)
from .features.documents.model import (
    VersionConflict as VersionConflict,
    WrongDimensions as WrongDimensions,
)
from .features.changes.model import (
    Change as Change,
    ChangedDocument as ChangedDocument,
    UnknownCursor as UnknownCursor,
)
from .features.subjects.model import SubjectErasure as SubjectErasure
from .features.subjects.verify import verify_receipt as verify_receipt
from .features.threads.model import Message as Message, ThreadInfo as ThreadInfo
from .protocol.messages.model import ChatMessage as ChatMessage
from .protocol.verify.proof import verify_proof as verify_proof
from .protocol.search import (
    Hit as Hit,
    Hits as Hits,
    Turn as Turn,
)
from .protocol.views import (
    AuditEntry as AuditEntry,
    Binding as Binding,
    EpisodeInfo as EpisodeInfo,
    ErasureReport as ErasureReport,
    Verification as Verification,
    LedgerEntry as LedgerEntry,
    Node as Node,
    Retrieval as Retrieval,
    Seal as Seal,
    Segment as Segment,
    SegmentRef as SegmentRef,
)
from .protocol.wire import Receipt as Receipt
from .sdk import (
    Client as Client,
    Episode as Episode,
    SyncClient as SyncClient,
    SyncEpisode as SyncEpisode,
)
