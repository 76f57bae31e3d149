# shellcheck shell=bash
# Part of ./dev and .ci/run: keeps a second core busy where the work is serial.

# side_by_side FIRST SECOND: runs two functions at once, and fails if either does. The second's
# output is shown when both have ended. If the first fails, the second is stopped.
side_by_side() (
    log=$(mktemp) status=0
    # Job control gives the second a process group, so that its children can be stopped with it.
    set -m
    "$2" >"$log" 2>&1 </dev/null &
    job=$!
    set +m
    trap 'kill -- -$job 2>/dev/null || true; rm "$log"' EXIT
    "$1"
    wait $job || status=$?
    trap - EXIT
    cat "$log"
    rm "$log"
    exit $status
)
