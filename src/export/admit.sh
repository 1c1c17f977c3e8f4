# shellcheck shell=sh
# usage: sh -c SCRIPT gpuwfq CLASS [user:NAME | group:NAME]...
# An OCI hook that fails unless whoever runs the container runtime may claim the class.
class=$1
shift
# A rootless runtime is root in a user namespace, which maps that id to its real user's.
read -r _ uid _ </proc/self/uid_map
read -r _ gid _ </proc/self/gid_map
[ "$uid" = 0 ] && exit 0
gids=" $gid $(id -G "$uid" 2>/dev/null) "
for account; do
    name=${account#*:}
    case $account in
    user:*) database=passwd held=" $uid " ;;
    *) database=group held=$gids ;;
    esac
    case $name in
    *[!0-9]*) id=$(getent -- "$database" "$name" | cut -d: -f3) ;;
    *) id=$name ;;
    esac
    case $held in *" ${id:-none} "*) exit 0 ;; esac
done
echo "gpuwfq: user $uid may not claim class $class; see its users and groups in the policy" >&2
exit 1
