#!/bin/sh
# Usage: sh tools/start.sh demo | test [PYTEST ARGUMENTS] | lint
# Makes .venv in the checkout if there is none, installs the project into it, and runs the task.
set -eu
cd "$(dirname "$0")/.."
task=${1:-}
case $task in
    demo) target=. ;;
    test | lint) target='.[dev]' ;;
    *) echo "usage: sh tools/start.sh demo | test | lint" >&2 && exit 2 ;;
esac
shift
[ -x .venv/bin/pip ] || python3 -m venv .venv
.venv/bin/pip install --quiet --editable "$target"
PATH=$PWD/.venv/bin:$PATH
case $task in
    demo) robustgen demo "$@" ;;
    test) OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 pytest -q -n 2 --dist worksteal "$@" ;;
    lint)
        ruff check .
        ruff format --check .
        mypy
        lint-imports
        ;;
esac
