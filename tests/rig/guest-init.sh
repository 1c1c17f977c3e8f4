#!/bin/busybox sh
# shellcheck shell=sh
# A guest's first process: it mounts the host's files and hands over to the job.
/bin/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done
mount -t 9p -o ro,trans=virtio,msize=1048576,cache=loose host /host
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t cgroup2 cgroup2 /host/sys/fs/cgroup
mount -t devtmpfs devtmpfs /host/dev
mount -t tmpfs tmpfs /host/run
cp /job /host/run/job
# Not chroot, in which the kernel refuses user namespaces.
exec switch_root /host /bin/bash /run/job
