-- The keys of committed transactions, as digests, each with its writes' receipts.
CREATE TABLE intentlog.transaction_keys (
    workspace_id integer NOT NULL,
    key_id       uuid NOT NULL,
    shape        uuid NOT NULL,
    receipts     text NOT NULL,
    PRIMARY KEY (workspace_id, key_id)
);
