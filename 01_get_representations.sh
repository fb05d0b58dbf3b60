#!/usr/bin/env bash
# Train one network per hidden dimension, in parallel: a worker a core, or spread over the GPUs.
# It fails if any training fails. Run it again and it keeps the members that are finished.
#
#   ./01_get_representations.sh                         the default recipe
#   ./01_get_representations.sh --hidden_dims 40 48     add two members
#   ./01_get_representations.sh --preset paper          the published settings
#   ./01_get_representations.sh --n_jobs 2 --cuda 0     two workers, no GPU
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

python=python3
[[ -x $here/.venv/bin/python ]] && python=$here/.venv/bin/python

exec "${PYTHON:-$python}" "$here/01_get_representations.py" "$@"
