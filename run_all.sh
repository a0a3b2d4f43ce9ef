#!/usr/bin/env bash
# Regenerate every table and figure. The options are those of `cervix run`: see ./run_all.sh --help.
set -euo pipefail
ROOT="$(cd "$(dirname "$0")" > /dev/null && pwd)"
EXTRA=""
CONSTRAINTS=""
previous=""
for word in "$@"; do  # this one option acts before Python is there to read it
    case "$previous=$word" in
        --constraints=*) CONSTRAINTS="$word" ;;
        *=--constraints=*) CONSTRAINTS="${word#*=}" ;;
    esac
    previous="$word"
done
. "$ROOT/setup_env.sh"
exec "$VENV/bin/python" -m cervix_utils run "$@"
