#!/bin/sh
# Write random passwords to deploy/.env, which Compose reads.
set -eu
file="$(dirname "$0")/../.env"
if [ -e "$file" ]; then
  echo "deploy/.env exists, and was kept: the stores' volumes know its passwords."
  exit
fi
umask 077
for store in POSTGRES REDIS S3 QDRANT GRAFANA; do
  # Hexadecimal, so that it can stand in a URL as it is.
  echo "${store}_PASSWORD=$(od -An -N20 -tx1 /dev/urandom | tr -d ' \n')"
done >"$file"
echo "Wrote deploy/.env."
