#!/usr/bin/env bash
# Set up .venv, run steps 01 to 04 on dataset/data.pkl or else on a demo, and print the report's path.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
source "$here/scripts/environment.sh"

export PYTHONPATH=$here${PYTHONPATH:+:$PYTHONPATH}
exec "$python" -P -m subpheno run --loader "$here/utils.py" --model "$here/model.py" "$@"
