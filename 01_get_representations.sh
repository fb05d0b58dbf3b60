#!/usr/bin/env bash
# Train one network for each hidden dimension, in parallel on all cores or GPUs.
# It fails if any training fails. A second run keeps the networks that have finished.
#
#   ./01_get_representations.sh                         the default settings
#   ./01_get_representations.sh --hidden_dims 40 48     add two networks
#   ./01_get_representations.sh --preset paper          the published settings
#   ./01_get_representations.sh --n_jobs 2 --cuda 0     two workers, no GPU
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

python=python3
[[ -x $here/.venv/bin/python ]] && python=$here/.venv/bin/python

exec "${PYTHON:-$python}" "$here/01_get_representations.py" "$@"
