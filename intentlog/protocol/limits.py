"""The core's limits on sizes, counts and times."""

KIB = 1 << 10
MIB = 1 << 20

CONTENT_BYTES_MAX = 16 * MIB
INTENT_BYTES_MAX = 64 * KIB  # The JSON of one intent, its metadata included.
METADATA_DEPTH_MAX = 32
NAME_CHARS_MAX = 256  # An agent or a media type.
LABEL_CHARS_MAX = 1024  # A title or a key.
LABELS_MAX = 32  # On one episode or document. Each name and value is as long as an agent's.
SOURCE_CHARS_MAX = 8192
REFERENCES_MAX = 256  # From one segment, or from one signal.
EXCHANGES_MAX = 1000  # In one consultation.
WITNESSES_MAX = 64  # Records of one episode.
CHAIN_LINKS_MAX = 1000

ATTACHMENT_BYTES_MAX = 1024 * MIB
UPLOAD_HEADER_BYTES_MAX = 16 * KIB
PART_BYTES = 8 * MIB
UPLOAD_IDLE_SECONDS = 3600  # After this, the parts of an unfinished upload are removed.

# A batch, a request and a page end once they reach their size, so one large item always fits.
BATCH_INTENTS_MAX = 1024
BATCH_BYTES_MAX = 8 * MIB
REQUEST_ENTRIES_MAX = 1024
REQUEST_BYTES_MAX = 32 * MIB
BODY_BYTES_PER_SECOND_MIN = 4 * KIB
PAGE_ITEMS_MAX = 1000
PAGE_BYTES_MAX = 8 * MIB
HEARTBEAT_SECONDS = 5  # The longest silence in a stream of events that has nothing to say.

GROUP_WRITES_MAX = 32  # In one queue entry.
GROUP_BYTES_MAX = 256 * KIB
PARTITION_ENTRIES_MAX = 32_768
PARTITION_BYTES_MAX = 64 * MIB

DEAD_LETTER_DAYS = 14
ERASED_THREAD_DAYS = 30  # How long a keyed digest of an erased thread's key is kept.
THREAD_EPISODE_SECONDS_MAX = 86_400  # A thread that never pauses is still sealed this often.

QUERY_CHARS_MAX = 4096
HITS_MAX = 100  # On one page.
PAGED_HITS_MAX = 1000  # On all the pages of one search.
AROUND_MAX = 5
DIMENSIONS_MAX = 4096

TRANSACTION_WRITES_MAX = 100
