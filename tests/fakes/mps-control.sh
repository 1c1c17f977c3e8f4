#!/usr/bin/env bash
# Stands in for nvidia-cuda-mps-control, as far as tests/gpu-check uses it. No driver connects to it, so it makes up
# its clients. The file that FAKE_MPS names may say `broken` or `unreachable`.
set -euo pipefail
pipes=${CUDA_MPS_PIPE_DIRECTORY:?}
fault=$(cat "${FAKE_MPS:-/dev/null}")

if [[ ${1:-} == -f ]]; then
    [[ $fault != broken ]] || exit 1
    mkfifo "$pipes/control"
    # Open for writing too, so that a caller who only looks at the pipe does not end the read.
    read -r _ <>"$pipes/control"
    rm "$pipes/control"
    exit
fi

[[ -p $pipes/control ]] || exit 1
read -r command _
case $command in
get_server_list) echo 4242 ;;
get_client_list) [[ $fault == unreachable ]] || printf '%s\n' 4243 4244 ;;
quit)
    # The daemon may be killed before it has had a turn, so the request is logged here.
    echo quit >"${CUDA_MPS_LOG_DIRECTORY:?}/control.log"
    echo >"$pipes/control"
    ;;
*) exit 1 ;;
esac
