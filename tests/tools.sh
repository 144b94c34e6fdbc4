# shellcheck shell=bash
# Sourced by the test commands: sets $root and $tools, and puts what tests/install-tools installed
# on PATH.
root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
export CUBE_CACHE=${CUBE_CACHE:-$HOME/.cache/cubicle}
tools=$CUBE_CACHE/tools
export PATH=$tools/python/bin:$tools/node/node_modules/.bin:$PATH:/usr/sbin:/sbin
export PYTHONPYCACHEPREFIX=$tools/pycache
[ -e "$root/tests/node_modules" ] || ln -sfn "$tools/js/node_modules" "$root/tests/node_modules"
