#!/bin/sh
# Makes this machine refuse user namespaces as Ubuntu 24.04 does, with stand-ins: no AppArmor is involved.
# Run it as root IN A MOUNT NAMESPACE OF ITS OWN. It puts `unshare` and `apparmor_parser` in the folder $1, which must come
# first on the path. The loaded profiles are in $1/.loaded, so emptying that file is a reboot that loads none.
# Programs that call unshare(2) themselves are not refused. Ubuntu has profiles for those that matter, such as mmdebstrap.
set -eu
bin=$1
real=$(PATH=/usr/bin:/bin command -v unshare)
parser=$(PATH=/usr/sbin:/sbin command -v apparmor_parser || echo true)

mkdir -p "$bin/.kernel" /etc/apparmor.d
mount --rbind /proc/sys/kernel "$bin/.kernel"
mount -t tmpfs -o mode=755 tmpfs /proc/sys/kernel
ln -s "$bin"/.kernel/* /proc/sys/kernel
rm -f /proc/sys/kernel/apparmor_restrict_unprivileged_userns
echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
: > "$bin/.loaded"

# A copy of this decides by its own path, as AppArmor does. What it starts inherits the profile.
cat > "$bin/unshare" <<END
#!/bin/sh
while read -r pattern; do
  case \$0 in \$pattern) export STAND_IN_PROFILE=1;; esac
done < '$bin/.loaded'
case "\$(id -u) \${STAND_IN_PROFILE-0} \$*" in
  0\ *) ;;
  *\ 0\ --map-* | *\ 0\ --mount\ --map-* | *\ 0\ --user* | *\ 0\ -[Urc]*)
    echo 'unshare: write failed /proc/self/uid_map: Operation not permitted' >&2
    exit 1;;
esac
exec $real "\$@"
END

# The real parser checks the profile, where it is installed and knows the rule "userns".
"$parser" --version | grep -q 'version [4-9]' || parser=true
cat > "$bin/apparmor_parser" <<END
#!/bin/sh -e
$parser --skip-kernel-load --skip-cache "\$2"
[ "\$1" = --replace ] || exec truncate --size=0 '$bin/.loaded'
grep -qx ' *userns,' "\$2"
sed -n 's/^profile [^ ]* \([^ ]*\) flags=(unconfined) {\$/\1/p' "\$2" > '$bin/.loaded'
END
chmod 755 "$bin/unshare" "$bin/apparmor_parser"
