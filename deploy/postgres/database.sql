-- The database and its owner, who is no superuser. Run once, with psql, as an administrator.
\set ON_ERROR_STOP on
\set password `cat "$SMARTCAL_PASSWORD_FILE"`
-- psql ignores a failed `cat`, and would leave the role without a password.
SELECT :'password' = '' AS no_password \gset
\if :no_password
DO $$ BEGIN RAISE 'SMARTCAL_PASSWORD_FILE must name a file that holds the password.'; END $$;
\endif

CREATE ROLE smartcal LOGIN PASSWORD :'password';
CREATE DATABASE smartcal OWNER smartcal;
REVOKE ALL ON DATABASE smartcal FROM PUBLIC;
