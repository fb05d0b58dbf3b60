#!/usr/bin/env bash
# Set up .venv, then run ruff, mypy and pytest. Arguments go to pytest.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
source "$here/scripts/environment.sh"
install requirements-dev.txt

cd "$here"
"$python" -m ruff check .
"$python" -m ruff format --check .
"$python" -m mypy
"$python" -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile "$@"
