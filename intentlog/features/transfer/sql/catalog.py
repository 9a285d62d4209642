"""The tables that move: each one's declaration, with its columns as Postgres has them."""

from collections import defaultdict
from typing import NamedTuple

from intentlog import registry
from intentlog.features.transfer import tables as core
from intentlog.protocol.errors import BadSetup
from intentlog.protocol.formats import LEVEL_2
from intentlog.registry import Table
from intentlog.stores.postgres import format_level, schema
from intentlog.stores.postgres.database import Database


class Column(NamedTuple):
    name: str
    type: str
    is_identity: bool


class Moving(NamedTuple):
    declared: Table
    all_columns: list[Column]

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def columns(self) -> list[str]:
        """Those that an export holds."""
        omitted = self.declared.omit
        return [c.name for c in self.all_columns if not (c.is_identity or c.name in omitted)]

    @property
    def is_found_by_workspace_id(self) -> bool:
        return not self.declared.rows and "workspace_id" in self.columns

    @property
    def source(self) -> str:
        """The FROM and WHERE of workspace $1's rows."""
        default = "t.workspace_id = $1" if self.is_found_by_workspace_id else core.OF_ITS_EPISODES
        return f"FROM intentlog.{self.name} t WHERE {self.declared.rows or default}"

    @property
    def order(self) -> str | None:
        """An identity column gets new numbers, so its rows must be inserted in its order."""
        identities = (f't."{c.name}"' for c in self.all_columns if c.is_identity)
        return self.declared.order or next(identities, None)


def declarations() -> list[Table]:
    """Return them all, the core's first, since the features' rows refer to those."""
    declared = [table for part in registry.load(lambda feature: feature.tables) for table in part]
    return core.TABLES + [table for table in declared if table not in core.TABLES]


async def stored_columns(database: Database) -> dict[str, list[Column]]:
    """Return every table's columns, but for those that Postgres computes."""
    found = defaultdict(list)
    for table, *column in await database.fetch(
        """
        SELECT relname, attname, atttypid::regtype::text, attidentity <> ''
        FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
        WHERE relnamespace = 'intentlog'::regnamespace AND relkind IN ('r', 'p')
          AND NOT relispartition AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
        ORDER BY relname, attnum
        """
    ):
        found[table].append(Column(*column))
    return dict(found)


async def moving_tables(database: Database) -> dict[str, Moving]:
    """Raise unless this release knows how all of the database moves."""
    if await schema.pending(database) or await format_level.read_supported(database) < LEVEL_2:
        raise BadSetup(
            "Moving a workspace needs `intentlog migrate` and `intentlog upgrade` first. "
            "Nothing was changed."
        )
    stored, declared = await stored_columns(database), declarations()
    if unknown := sorted(stored.keys() - {table.name for table in declared}):
        raise BadSetup(
            f"This release does not know how the table intentlog.{unknown[0]} moves. Nothing was "
            "changed. Use the release that migrated the database."
        )
    return {table.name: Moving(table, stored[table.name]) for table in declared if not table.stays}
