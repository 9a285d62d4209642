"""The public client classes: the core's, with the methods that gates and shared state released.

A new feature adds no methods here. It declares a namespace (see `client.namespace`), and may add
an annotation, as `state` does, so that editors see it.
"""

from intentlog.client.blocking import blocking
from intentlog.client.client import CoreClient
from intentlog.client.episode import CoreEpisode
from intentlog.client.sync import SyncCoreClient, SyncCoreEpisode
from intentlog.features.calls.client import Calls, SyncCalls
from intentlog.features.changes.client import Changes, SyncChanges
from intentlog.features.collections.client import Collections, SyncCollections
from intentlog.features.gates.client import GateList, GateMethods, SyncGateList, SyncGateMethods
from intentlog.features.state.client.governance import GovernanceMethods
from intentlog.features.state.client.namespace import State
from intentlog.features.state.client.reviews import ReviewMethods
from intentlog.features.state.client.sync import SyncState, SyncStateMethods
from intentlog.features.subjects.client import Subjects, SyncSubjects
from intentlog.features.threads.client import SyncThreads, Threads
from intentlog.features.transactions.client import SyncTransactions, Transactions


class Episode(CoreEpisode, GateMethods, GovernanceMethods, ReviewMethods):
    """One episode. Get it from `Client.open_episode` or `Client.episode`."""


class Client(CoreClient[Episode], GateList):
    """One workspace's client. Use it with `async with`. Leaving waits for unanswered writes.

    One that stays open works on any number of event loops, and waits as each of them ends.

    Reads go to the HTTP API at `url`. So do writes, unless `queue_url` names the service's Redis.
    `timeout` is how many seconds any one wait may last. `ca_bundle` is a file of the
    authorities to trust for an https `url`, in place of the public ones.
    """

    _episode_class = Episode
    state: State
    threads: Threads
    subjects: Subjects
    calls: Calls
    collection: Collections
    transaction: Transactions
    changes: Changes


class SyncEpisode(SyncCoreEpisode, SyncGateMethods, SyncStateMethods):
    """`Episode`, without `await`."""

    open_successor = blocking(Episode.open_successor, lambda *parts: SyncEpisode(*parts))


class SyncClient(SyncCoreClient, SyncGateList):
    """`Client`, without `await`. Threads may share it, and it and its episodes survive a fork.

    Use it with `with`, or call `close`. Failing that, it sends what is left when Python exits,
    or on SIGTERM or SIGHUP.
    """

    _async_class = Client
    state: SyncState
    threads: SyncThreads
    subjects: SyncSubjects
    calls: SyncCalls
    collection: SyncCollections
    transaction: SyncTransactions
    changes: SyncChanges

    open_episode = blocking(Client.open_episode, SyncEpisode)
    episode = blocking(Client.episode, SyncEpisode)
