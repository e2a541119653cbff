#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process. It lays a writable layer over the host's read-only root, or
# the folder of it that /system names, runs /job there, and powers off. Any failure here ends the
# guest without a status.
set -eu

/bin/busybox --install -s /bin
mkdir /proc /host /layer /new /exchange
mount -t proc proc /proc
for module in /modules/*.ko; do
    insmod "$module"
done

# The layer also remembers missing files, which 9p asks the host about every time.
transport=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o "$transport,ro,cache=loose" host /host
mount -t 9p -o "$transport" exchange /exchange
mount -t tmpfs layer /layer
mkdir /layer/upper /layer/work
system=$(cat /system)
mount -t overlay -o "lowerdir=/host$system,upperdir=/layer/upper,workdir=/layer/work" root /new
[ -z "$system" ] || while read -r folder; do
    mkdir -p "/new$folder"
    mount --bind "/host$folder" "/new$folder"
done </folders

mount -t proc proc /new/proc
mount -t sysfs sysfs /new/sys
mount -t cgroup2 -o nsdelegate cgroup2 /new/sys/fs/cgroup
echo '+cpu +io +memory +pids' >/new/sys/fs/cgroup/cgroup.subtree_control
mount -t devtmpfs devtmpfs /new/dev
mkdir -p /new/dev/pts /new/dev/shm
mount -t devpts -o gid=5,mode=620,ptmxmode=666 devpts /new/dev/pts
mount -t tmpfs shm /new/dev/shm
ln -s /proc/self/fd /new/dev/fd
ln -s fd/0 /new/dev/stdin
ln -s fd/1 /new/dev/stdout
ln -s fd/2 /new/dev/stderr
chmod 666 /new/dev/fuse
mount -t tmpfs -o mode=755 run /new/run
mkdir /new/run/exchange
mount --move /exchange /new/run/exchange
mkswap /new/dev/vdb >/dev/null
swapon /new/dev/vdb

# Workspaces get a real file system. What the job needs from the host's /tmp is put back on top.
mkdir /scratch
mount -t ext4 -o nobarrier /new/dev/vda /scratch
chmod 1777 /scratch
while read -r folder; do
    case $folder in /tmp/*)
        [ -d "/new$folder" ] || continue
        mkdir -p "/scratch/${folder#/tmp/}"
        mount --bind "/new$folder" "/scratch/${folder#/tmp/}"
        ;;
    esac
done </folders
mount --move /scratch /new/tmp

mkdir -p /new/usr/lib/modules
ln -sfn "$(head -n 1 /folders)/lib/modules/$(uname -r)" "/new/usr/lib/modules/$(uname -r)"
hostname guest
echo '127.0.1.1 guest' >>/new/etc/hosts
ip link set lo up
cp /job /bin/busybox /new/run/

# This shell stays as PID 1 to reap orphans.
# shellcheck disable=SC2016
exec switch_root /new /run/busybox sh -c '
    /bin/bash /run/job </dev/null >/run/exchange/output 2>&1
    echo $? >/run/exchange/status
    /run/busybox poweroff -f'
