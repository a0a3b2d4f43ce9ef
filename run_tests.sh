#!/usr/bin/env bash
# Lint, check types and test. Arguments go to pytest. With CERVIX_DATA set, real cells are checked too.
set -euo pipefail
ROOT="$(cd "$(dirname "$0")" > /dev/null && pwd)"
EXTRA="test"
CONSTRAINTS=""
. "$ROOT/setup_env.sh"
case "${CERVIX_DATA:-/}" in
    /* | "~"*) ;;
    *) export CERVIX_DATA="$PWD/$CERVIX_DATA" ;;
esac
cd "$ROOT"
"$VENV/bin/python" -m ruff check .
"$VENV/bin/python" -m ruff format --check .
"$VENV/bin/python" -m mypy
exec "$VENV/bin/python" -m pytest "$@"
