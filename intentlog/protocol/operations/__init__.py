"""One module for each operation: its wire type, with its rule as the method `decide`.

To add an operation, write such a module and name it below. The pipeline, recovery and the
sealer need no change.
"""

from intentlog.protocol.operations.append import Append
from intentlog.protocol.operations.close import Close
from intentlog.protocol.operations.finish import Finish
from intentlog.protocol.operations.open import Open
from intentlog.protocol.operations.seal import SealEpisode

AnyOperation = Open | Append | Finish | Close | SealEpisode

__all__ = ["AnyOperation", "Append", "Close", "Finish", "Open", "SealEpisode"]
