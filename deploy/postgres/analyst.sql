-- A role that reads results, but neither predictions nor the service's uploads.
-- It can run `smartcal kb report`, and export a --compact snapshot.
-- Run with psql in the knowledge base, as the administrator who ran database.sql, after each
-- `smartcal kb upgrade`.
\set ON_ERROR_STOP on
\set password `cat "$ANALYST_PASSWORD_FILE"`
-- psql ignores a failed `cat`, and would leave the role without a password.
SELECT :'password' = '' AS no_password \gset
\if :no_password
DO $$ BEGIN RAISE 'ANALYST_PASSWORD_FILE must name a file that holds the password.'; END $$;
\endif

SELECT 'CREATE ROLE analyst' WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = 'analyst') \gexec
ALTER ROLE analyst LOGIN PASSWORD :'password';
ALTER ROLE analyst SET statement_timeout = '5min';
ALTER ROLE analyst SET idle_in_transaction_session_timeout = '5min';

-- An administrator who is no superuser has no rights of their own to pass on.
SELECT format('SET ROLE %I', tableowner) FROM pg_tables
WHERE tablename = 'smartcal_version' AND current_setting('is_superuser') = 'off' \gexec
REVOKE CREATE ON SCHEMA public FROM PUBLIC;
GRANT CONNECT ON DATABASE :"DBNAME" TO analyst;
GRANT SELECT ON results, winners, best_settings, meta_features, leaderboard, failures TO analyst;
GRANT SELECT ON datasets, tasks, features, settings, evaluations, scores, standings TO analyst;
GRANT SELECT ON builds, build_log, meta_models, smartcal_version TO analyst;
GRANT SELECT (task_id) ON predictions TO analyst;
