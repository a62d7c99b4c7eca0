-- The database and its owner, who is no superuser. Run once, with psql, as an administrator.
\set ON_ERROR_STOP on
\set password `cat "$SMARTCAL_PASSWORD_FILE"`

CREATE ROLE smartcal LOGIN PASSWORD :'password';
CREATE DATABASE smartcal OWNER smartcal;
REVOKE ALL ON DATABASE smartcal FROM PUBLIC;
