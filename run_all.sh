#!/usr/bin/env bash
# Regenerate every table and figure. The options are those of `cervix run`: see ./run_all.sh --help.
set -euo pipefail
ROOT="$(cd "$(dirname "$0")" > /dev/null && pwd)"
EXTRA=""
. "$ROOT/setup_env.sh"
exec "$VENV/bin/python" -m cervix_utils run "$@"
