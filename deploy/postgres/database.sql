-- The database and its owner, who is no superuser. Run with psql, as an administrator who may create
-- roles and databases. Running it again changes only the owner's password.
\set ON_ERROR_STOP on
\set password `cat "$SMARTCAL_PASSWORD_FILE"`
-- psql ignores a failed `cat`, and would leave the role without a password.
SELECT :'password' = '' AS no_password \gset
\if :no_password
DO $$ BEGIN RAISE 'SMARTCAL_PASSWORD_FILE must name a file that holds the password.'; END $$;
\endif

SELECT 'CREATE ROLE smartcal' WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = 'smartcal') \gexec
ALTER ROLE smartcal LOGIN PASSWORD :'password';
-- Only a superuser or a member of a role may give it a database, or act in its name.
SELECT 'GRANT smartcal TO SESSION_USER' WHERE current_setting('is_superuser') = 'off' \gexec
SELECT 'CREATE DATABASE smartcal OWNER smartcal'
WHERE NOT EXISTS (SELECT FROM pg_database WHERE datname = 'smartcal') \gexec

SET ROLE smartcal;
REVOKE ALL ON DATABASE smartcal FROM PUBLIC;
GRANT CONNECT ON DATABASE smartcal TO SESSION_USER;
