"""The operations: each is a wire type, with its rule as the method `decide`.

To add one, write such a class and name it below. The pipeline and recovery need no change.
"""

from intentlog.protocol.operations.append import Append
from intentlog.protocol.operations.archive import Archive
from intentlog.protocol.operations.attach import Attach, StorePart
from intentlog.protocol.operations.close import Close
from intentlog.protocol.operations.codicil import AddCodicil
from intentlog.protocol.operations.consult import Consult
from intentlog.protocol.operations.crystallize import Crystallize
from intentlog.protocol.operations.erase import Erase, Witness
from intentlog.protocol.operations.finish import Finish, FinishIdle
from intentlog.protocol.operations.open import Open
from intentlog.protocol.operations.provide import AddContext, DeclareGap
from intentlog.protocol.operations.seal import BindEntries, LeaveUnsealed, SealEpisode
from intentlog.protocol.operations.signal import AddSignal

AnyOperation = (
    Open
    | Append
    | AddSignal
    | AddContext
    | Consult
    | Crystallize
    | Finish
    | AddCodicil
    | Archive
    | Erase
    # Only the service makes these.
    | StorePart
    | Attach
    | FinishIdle
    | DeclareGap
    | Close
    | BindEntries
    | SealEpisode
    | LeaveUnsealed
    | Witness
)

__all__ = [
    "AddCodicil",
    "AddContext",
    "AddSignal",
    "AnyOperation",
    "Append",
    "Archive",
    "Attach",
    "BindEntries",
    "Close",
    "Consult",
    "Crystallize",
    "DeclareGap",
    "Erase",
    "Finish",
    "FinishIdle",
    "LeaveUnsealed",
    "Open",
    "SealEpisode",
    "StorePart",
    "Witness",
]
