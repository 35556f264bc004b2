#!/bin/sh
# Starts a server on a free port, classifies DIRECTORY through it, and stops it.
# Usage: demo.sh STROKEWISE DIRECTORY [OPTION FOR serve]...
set -eu
strokewise=$1 directory=$2
shift 2
scratch=$(mktemp -d)
mkfifo "$scratch/ready"
"$strokewise" serve --port 0 --data-dir "$scratch/data" "$@" >"$scratch/ready" &
server=$!
trap 'kill $server 2>/dev/null || true; wait $server || failed=1; rm -r "$scratch"; [ -z "${failed:-}" ]' EXIT
trap 'exit 1' INT TERM
read -r line <"$scratch/ready"
echo "$line"
"$strokewise" classify --server "${line##* }" "$directory"
