#!/usr/bin/env bash
# usage: tests/run boot
# In a guest: boots systemd twice, with a new network and run folder each time, and tries the package and the role.
set -euo pipefail
package=$1
repo=$PWD
grep -q '^host / 9p' /proc/mounts || { echo "this starts an init system, so it runs only in a guest" >&2 && exit 1; }

mkdir /run/{upper,work,root}
mount -t overlay none -o lowerdir=/,upperdir=/run/upper,workdir=/run/work /run/root
# None of the build machine's own services.
rm -rf /run/root/etc/systemd/system/* /run/root/etc/rc?.d /run/root/etc/fstab /run/root/usr/sbin/policy-rc.d
mkdir /sys/fs/cgroup/machine

on() { nsenter --all --root --wd --target "$init" env HOME=/root LC_ALL=C.UTF-8 TMPDIR=/tmp bash -ec "$1"; }
wait_for() {
    echo "waiting for: $1"
    for _ in {1..120}; do
        on "$1" >/dev/null 2>&1 && return
        sleep 1
    done
    on 'systemctl status --no-pager "gpuwfq*"; gpuwfq status'
    exit 1
}
power_on() {
    (
        echo 0 >/sys/fs/cgroup/machine/cgroup.procs
        exec unshare --mount --pid --net --cgroup --uts --kill-child bash -ec '
            ip link add eth0 up type veth peer other; ip link set other up; cd /run/root
            mount -t proc none proc; mount -t sysfs none sys; mount -t cgroup2 none sys/fs/cgroup
            mount --bind /dev dev; mount -t tmpfs none run; pivot_root . mnt; umount -l mnt
            container=test exec /lib/systemd/systemd --unit=multi-user.target --show-status=no'
    ) &
    holder=$!
    until init=$(pgrep --parent "$holder" --exact systemd); do sleep 1; done
    wait_for 'systemctl is-active multi-user.target'
}
power_off() {
    kill -KILL "$init"
    wait "$holder" || true
    find /sys/fs/cgroup/machine -mindepth 1 -depth -type d -delete
}
weight_is() { wait_for "gpuwfq status --json | grep -q '\"inference\":{\"policy\":$1,'"; }
heavier="sed 's/weight = 100/weight = 200/' $repo/policies/example.toml"

power_on
on "dpkg --no-triggers --install $package; gpuwfq apply $repo/policies/example.toml"
on 'systemctl is-active gpuwfq-agent; systemd-run --unit vllm sleep infinity'
wait_for "gpuwfq status | grep -q 'cgroups matched: 1'"
on 'systemctl reload gpuwfq-agent; systemctl restart vllm'
wait_for "gpuwfq status | grep -q 'Drift: none'"

echo "The timer outlives a unit that systemd clears out, with no agent to stand in."
on "systemctl stop gpuwfq-agent; systemd-run --wait sh -c \"$heavier | gpuwfq apply - --confirm-within 20s\""
weight_is 200
weight_is 100

echo "A boot restores the confirmed policy."
on "$heavier | gpuwfq apply - --confirm-within 1h"
power_off
power_on
on 'systemctl is-active gpuwfq-restore gpuwfq-agent; tc qdisc | grep htb'
weight_is 100

echo "The role's units, twice."
play="ansible-playbook -c local -i here, $repo/deploy/ansible/rollout.yml </dev/null 2>&1 -e '{gpuwfq_become: false, \
    gpuwfq_tune: true, gpuwfq_confirm_within: 10m, gpuwfq_agent_flags: --listen 127.0.0.1:9999, \
    ansible_python_interpreter: /usr/bin/python3, gpuwfq_binary: /usr/bin/gpuwfq, gpuwfq_policy: $repo/policies/fleet.toml}'"
on "set -o pipefail; $play | cat; systemctl is-active gpuwfq-tune.timer"
# shellcheck disable=SC2016 # It expands inside the booted system.
wait_for 'ss -ltnp | grep 9999; readlink /proc/"$(systemctl show -P MainPID gpuwfq-agent)"/exe | grep /usr/local/bin'
on "$play | tee /dev/stderr | grep 'changed=0 .* failed=0'"
power_off
