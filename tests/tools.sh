# shellcheck shell=bash
# Sourced by the test commands: sets $root and $tools, and puts what tests/install-tools installed
# on PATH.
root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
export CUBE_CACHE=${CUBE_CACHE:-$HOME/.cache/cubicle}
tools=$CUBE_CACHE/tools
export PATH=$tools/bin:$tools/python/bin:$tools/node/node_modules/.bin:$PATH:/usr/sbin:/sbin
export PYTHONPYCACHEPREFIX=$tools/pycache
export LSAN_OPTIONS=suppressions=$root/tests/leaks.supp:print_suppressions=0
[ -e "$root/tests/node_modules" ] || ln -sfn "$tools/js/node_modules" "$root/tests/node_modules"

has_kvm() {
    grep -qwE 'vmx|svm' /proc/cpuinfo && [ -w /dev/kvm ]
}

# exec_enclosed CMD...: becomes CMD, in new namespaces that have no route out and that take every
# process and mount with them when it ends.
exec_enclosed() {
    [ -z "${CUBE_TEST_ENCLOSED:-}" ] || exec "$@"
    export CUBE_TEST_ENCLOSED=1
    unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
    # The shell stays as pid 1, to reap orphans.
    exec unshare --net --mount --pid --fork --kill-child --mount-proc bash -c '
        ip link set lo up && mkdir -p /run/netns && mount -t tmpfs netns /run/netns && "$@"
        exit' enclosed "$@"
}
