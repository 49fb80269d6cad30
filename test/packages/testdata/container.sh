#!/bin/sh
# Boots this machine's systemd in a container, and removes it when standard input closes:
#   unshare --mount container.sh FOLDER
# FOLDER appears in the container as /shared. The script prints the path of the
# container's cgroup, and sends its console to standard error.
set -eu
shared=$1

# The container's files are in memory, and end with this mount namespace. Only /usr comes
# from the machine, so the container has none of its settings, data or enabled services.
mount -t tmpfs tmpfs /run
root=/run/root
mkdir -p /run/upper /run/work $root/usr $root/etc $root/root $root/var/log $root/var/tmp $root/var/lib/dpkg
mount -t overlay overlay -o lowerdir=/usr,upperdir=/run/upper,workdir=/run/work $root/usr
for folder in bin sbin lib lib64; do
	ln -s usr/$folder $root/$folder
done
echo 'root:x:0:0::/root:/bin/sh' >$root/etc/passwd
echo 'root:x:0:' >$root/etc/group
systemd-id128 new >$root/etc/machine-id
dpkg-query --status passwd >$root/var/lib/dpkg/status

# Start nothing at boot but the journal. The usual units set up the kernel, which is shared.
units=$root/usr/lib/systemd/system
rm -r $units/*.target.wants $root/usr/lib/systemd/system-generators
mkdir $units/sysinit.target.wants
ln -s ../systemd-journald.service $units/sysinit.target.wants

# Every cgroup that systemd makes is below this one.
hierarchy=$(findmnt --types cgroup2 --first-only --noheadings --output TARGET)
cgroup=$(mktemp -d "$hierarchy$(sed -n 's/^0:://p' /proc/self/cgroup)/muster-test-XXXXXX")
remove() {
	echo 1 >"$cgroup/cgroup.kill"
	until grep -q 'populated 0' "$cgroup/cgroup.events"; do sleep 0.05; done
	find "$cgroup" -depth -type d -delete
}
trap remove EXIT

# In a cgroup namespace, that cgroup is all that systemd-nspawn can see. The new mount hides
# any version 1 hierarchies, in which it would otherwise make cgroups too. It takes the
# cgroup of process 1 for the root, so it needs a PID namespace as well.
(
	echo 0 >"$cgroup/cgroup.procs"
	exec unshare --cgroup --pid --fork --mount-proc sh -ec 'mount -t cgroup2 cgroup2 /sys/fs/cgroup; exec "$@"' sh \
		systemd-nspawn --directory $root --bind "$shared:/shared" --private-network --register=no --keep-unit \
		--link-journal=no --resolv-conf=off --timezone=off --console=read-only --boot -- --unit=multi-user.target
) >&2 &

echo "$cgroup"
cat >/dev/null
