"""Chaos tests: run real processes under load and seeded faults, then check for damage.

    python -m tests.chaos --seconds 1800 [--seed S] [--json FILE]
    python -m tests.chaos.mutants

run         one run from start to verdict
cluster     the stores, the proxies before them, and the processes; `supervised` is one of those
schedule    which faults come when, from the seed; `faults` causes them
takeover    times how long a lost worker's partitions stand still
workload    what each client writes, from the seed; `client` writes it, through `recorder`
            `state_workload` is what it does meanwhile to the workspace's shared state
            the Node client is clients/typescript/test/programs/chaos-client.ts
copier      keeps a copy of two workspaces from their feeds, and is killed with each client
checker     compares the clients' journals with the stores, and imports nothing from intentlog
mutants     breaks intentlog on purpose, to show that the checker notices

A seed fixes the faults and the writes. It cannot fix how the processes interleave, so a rerun
makes the same failure likely, not certain.
"""
