# Sourced by run.sh and test.sh, which set $here. Sets $python, and makes .venv if it is needed.

install() {  # a requirements file, unless it is installed as it stands
    [[ -n ${PYTHON:-} ]] && return
    local stamp=$here/.venv/$1.installed
    cmp -s "$here/$1" "$stamp" && return
    echo "Installing $1 into .venv. The first time takes a few minutes."
    "$python" -m pip install --quiet --requirement "$here/$1"
    cp "$here/$1" "$stamp"
}

python=${PYTHON:-$here/.venv/bin/python}
if [[ -z ${PYTHON:-} && ! -x $here/.venv/bin/pip ]]; then
    if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "error: python3 must be Python 3.11 or later." >&2
        exit 1
    fi
    python3 -m venv "$here/.venv"
fi
install requirements.txt
if [[ -z ${PYTHON:-} && ! -e $here/.venv/bin/subpheno ]]; then  # so that any folder can import it
    "$python" -m pip install --quiet --no-deps --editable "$here"
fi
