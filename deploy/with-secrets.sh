#!/bin/sh
# Runs a command with secrets read from files, which keeps them out of the container's configuration.
set -eu
if [ -n "${PGPASSWORD_FILE:-}" ]; then
    PGPASSWORD=$(cat "$PGPASSWORD_FILE")
    export PGPASSWORD
fi
if [ -n "${SMARTCAL_TOKEN_FILE:-}" ]; then
    SMARTCAL_TOKEN=$(cat "$SMARTCAL_TOKEN_FILE")
    export SMARTCAL_TOKEN
fi
exec "$@"
