-- Run this with psql, as an administrator, in an empty database that is intentlog's alone, before
-- the first migration or a restore. Then give each role a password with \password.
--
--   intentlog_owner    owns the schema. Only `intentlog migrate` and pg_restore log in as it.
--   intentlog_service  is for every other command. It cannot change a table's definition, nor
--                      switch off the triggers that keep the record immutable.
\set ON_ERROR_STOP on
BEGIN;

SELECT format('CREATE ROLE %I LOGIN', wanted)
FROM unnest('{intentlog_owner, intentlog_service}'::text[]) wanted
WHERE to_regrole(wanted) IS NULL \gexec

REVOKE ALL ON DATABASE :"DBNAME" FROM PUBLIC;
REVOKE ALL ON SCHEMA public FROM PUBLIC;
GRANT CONNECT, CREATE ON DATABASE :"DBNAME" TO intentlog_owner;
GRANT CONNECT ON DATABASE :"DBNAME" TO intentlog_service;

-- As defaults, so that they also cover what later migrations add.
GRANT intentlog_owner TO CURRENT_USER;  -- An administrator who is no superuser needs this.
ALTER DEFAULT PRIVILEGES FOR ROLE intentlog_owner GRANT USAGE ON SCHEMAS TO intentlog_service;
ALTER DEFAULT PRIVILEGES FOR ROLE intentlog_owner
    GRANT SELECT, INSERT, UPDATE, DELETE ON TABLES TO intentlog_service;

COMMIT;
