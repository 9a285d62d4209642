"""What a feature can add to the core, and how the core loads it.

A feature names its parts as "module:object", relative to its own folder. Each layer loads only the
parts that it uses, so a client never imports a feature's server code.
"""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pkgutil import resolve_name
from typing import Any, NamedTuple

Names = Sequence[str]


class Command(NamedTuple):
    """A command of `intentlog`. Its module is imported only when the command is used."""

    name: str
    target: str  # "module:object" of a Typer command's function, or of a `typer.Typer` group.
    help: str  # One line, for `intentlog --help`.


class Table(NamedTuple):
    """How a Postgres table moves with its workspace. Every table has one such declaration.

    All its columns move, unless it says otherwise. An import renumbers those whose names end in
    `workspace_id` or `batch_id`, a `frame_offset` and `frame_length`, and an identity column. In
    the SQL here, `t` is the row and `$1` its workspace's id.
    """

    name: str  # Without the schema.
    stays: str | None = None  # Why its rows do not move, if they do not.
    # Which rows are the workspace's. By default, its `workspace_id` or else its `episode_id` says.
    rows: str | None = None
    order: str | None = None  # In which to insert them, if a trigger depends on that.
    omit: Names = ()  # Columns that start again from their defaults, such as leases.
    values: Mapping[
        str, str
    ] = {}  # What an import stores in a column. `i` is its row of `imports`.
    # For workspace ids inside a value: (row as JSON, old id, new id) -> row. It raises
    # `ValueError`, with the reason, for a row that cannot move.
    convert: Callable[[dict[str, Any], int, int], dict[str, Any]] | None = None
    # Its columns of ids that belong to one workspace, each with a pattern for the names of the
    # columns that refer to it, in any table. An import may not name another workspace's.
    ids: Mapping[str, str] = {}
    after: str | None = None  # A statement to run once its rows are inserted.


class Feature(NamedTuple):
    """A feature's declaration: the `FEATURE` of its `__init__.py`."""

    builds_on: Sequence[str] = ()  # Other features, which this one may import.

    # Pure rules. The base install loads these.
    operations: Names = ()  # Subclasses of `protocol.operations.base.Operation`.
    node_types: Names = ()  # Subclasses of `protocol.nodes.Payload`.
    errors: Names = ()  # Modules. The client raises their `IntentlogError` classes by code.
    approval_checks: Names = ()  # (RuleContext, UUID) -> None, for an append's `approval`.
    expiry_checks: Names = ()  # (RuleContext, EraseExpired) -> Query[None], for retention.
    bundle_checks: Names = ()  # Classes that implement `protocol.verify.members.NodeCheck`.

    # The server's parts.
    # `stores.postgres.storage.Storage`. SQL files in the feature's `migrations/` are applied too.
    storage: Names = ()
    redis_ttls: Sequence[tuple[str, int]] = ()  # Each kind of Redis key, with its longest lifetime.
    gauges: Names = ()  # api.gauges.BacklogGauges
    jobs: Names = ()  # recovery.jobs.Job
    erasure_steps: Names = ()  # recovery.erasure_steps.ErasureStep
    retention_filters: Names = ()  # A subclass of recovery.retention_exemptions.RetentionFilter
    checks: Names = ()  # A subclass of recovery.findings.Checker
    tables: Names = ()  # A sequence of `Table`, in the order in which to insert their rows.
    # (Database, workspace id) -> AsyncIterator[Finding], for what `checks` cover in `first` and
    # `last`, but of one workspace. Any finding refuses its import.
    import_checks: Names = ()
    before_close: Names = ()  # coordinator.hooks.BeforeClose
    signing_jobs: Names = ()  # coordinator.hooks.SigningJob
    staleness_checks: Names = ()  # coordinator.hooks.StalenessCheck

    # Reads, and the client.
    routes: Names = ()  # api.router.Router, with a handler for each `protocol.read_spec.Read`
    namespaces: Names = ()  # A subclass of client.namespace.SyncNamespace

    # Interfaces for people and models.
    commands: Sequence[Command] = ()
    # Additions to another's command, by its name. That command's module gives the signature.
    command_hooks: Mapping[str, Names] = {}
    mcp_tools: Names = ()  # integrations.mcp.common.Toolset
    console_pages: Names = ()  # .js and .css files in static/. See the console's extensions.js.


def features() -> dict[str, Feature]:
    """Return every feature's declaration by its name, in the order of `features.FEATURES`."""
    found: dict[str, Feature] = {}
    for name in import_module("intentlog.features").FEATURES:
        feature = import_module(f"intentlog.features.{name}").FEATURE
        if missing := [other for other in feature.builds_on if other not in found]:
            raise ImportError(f"List {missing[0]!r} before {name!r} in FEATURES.")
        found[name] = feature
    return found


def load(parts: Callable[[Feature], Names]) -> list[Any]:
    """Import one kind of part from every feature, such as `load(lambda feature: feature.jobs)`."""
    return [
        resolve_name(f"intentlog.features.{name}.{part}")
        for name, feature in features().items()
        for part in parts(feature)
    ]
