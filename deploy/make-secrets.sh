#!/bin/sh
# Writes a random value for each secret that compose.yaml needs, keeping those that exist.
set -eu
folder=${1:-$(dirname "$0")/secrets}
mkdir -p "$folder"
# Containers read the files as other users, so the folder is what keeps them private.
chmod 700 "$folder"
for name in postgres_password smartcal_password analyst_password ray_token service_token; do
    [ -s "$folder/$name" ] || od -An -N24 -tx1 /dev/urandom | tr -d ' \n' > "$folder/$name"
    chmod 644 "$folder/$name"
done
