# Sourced by run_all.sh and run_tests.sh: makes .venv if needed, and installs the project into it.
# They set ROOT to the project's folder, EXTRA to an extra of pyproject.toml, and CONSTRAINTS to a file of
# versions for pip. The last two may be empty.
VENV="${CERVIX_VENV:-$ROOT/.venv}"

if [ -n "$CONSTRAINTS" ] && [ ! -f "$CONSTRAINTS" ]; then
    echo "Error: --constraints $CONSTRAINTS is not a file. Those of the published runs are in constraints/." >&2
    exit 1
fi

if [ ! -x "$VENV/bin/python" ]; then
    found=""
    tested="python$(cat "$ROOT/.python-version")"
    for candidate in "${PYTHON:-$tested}" python3 python3.13 python3.12; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null; then
            found="$candidate"
            break
        fi
    done
    if [ -z "$found" ]; then
        echo "Error: Python 3.12 or newer is needed. Install it, or name it in PYTHON." >&2
        exit 1
    fi
    if ! "$found" -m venv "$VENV"; then
        rm -f "$VENV/bin/python"  # so that the next attempt starts afresh
        exit 1
    fi
fi

# Install again only when the dependencies, their versions or the project's place have changed.
wanted="$ROOT $(cat "$ROOT/pyproject.toml" ${CONSTRAINTS:+"$CONSTRAINTS"} | cksum)"
marker="$VENV/.installed-${EXTRA:-base}"
if [ "$(cat "$marker" 2>/dev/null)" != "$wanted" ]; then
    echo "Installing into $VENV. The first time, this takes a few minutes and up to 7 GB." >&2
    "$VENV/bin/python" -m pip install --quiet ${CONSTRAINTS:+--constraint "$CONSTRAINTS"} \
        --editable "$ROOT${EXTRA:+[$EXTRA]}" >&2
    echo "$wanted" > "$VENV/.installed-base"
    echo "$wanted" > "$marker"
fi
