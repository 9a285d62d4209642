/** The service's limits that the client must keep to. */

export const KIB = 1 << 10;
export const MIB = 1 << 20;

export const PARTITIONS = 32;
export const CONTENT_BYTES_MAX = 16 * MIB;
export const INTENT_BYTES_MAX = 64 * KIB;
export const METADATA_DEPTH_MAX = 32;
export const ATTACHMENT_BYTES_MAX = 1024 * MIB;
export const UPLOAD_HEADER_BYTES_MAX = 16 * KIB;
export const REQUEST_ENTRIES_MAX = 1024;
export const TRANSACTION_WRITES_MAX = 100;
export const BATCH_BYTES_MAX = 8 * MIB;

/** How long the API waits for a write's answer before it replies without one. */
export const ANSWER_WAIT_SECONDS = 10;
