#!/bin/sh
# Makes a private authority, one certificate for all the servers, and a password for each user of roles.conf.
# Run again, it renews the certificate and keeps the rest.
set -eu

if [ "$#" -lt 2 ]; then
  echo "Usage: $0 FOLDER NAME... (each DNS name or address by which a server is reached)" >&2
  exit 2
fi
umask 077
mkdir -p "$1"
cd "$1"
shift

names=
for name; do
  case $name in
    *:*) names="$names,IP:$name" ;;
    *[!0-9.]*) names="$names,DNS:$name" ;;
    *) names="$names,IP:$name" ;;
  esac
done

certify() {
  file=$1
  shift
  if ! said=$(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
    -keyout "$file.key.new" -out "$file.pem.new" "$@" 2>&1); then
    echo "$said" >&2
    echo "Could not make $file.pem. Check the names, and that OpenSSL 3 is installed." >&2
    exit 1
  fi
  mv "$file.key.new" "$file.key"
  mv "$file.pem.new" "$file.pem"
  chmod 644 "$file.pem"
}

[ -f ca.pem ] || certify ca -days 3650 -subj '/CN=Torpor bus authority' -addext 'keyUsage=critical,keyCertSign'
# A server is a client of the other servers.
certify server -days 825 -subj '/CN=Torpor bus' -CA ca.pem -CAkey ca.key -addext "subjectAltName=${names#,}" \
  -addext 'basicConstraints=critical,CA:FALSE' -addext 'extendedKeyUsage=serverAuth,clientAuth'

for user in host migrator operator gateway publisher publisher-alice auditor admin system; do
  [ -f "$user.env" ] && continue
  password=$(openssl rand -hex 24)
  printf 'NATS_USER=%s\nNATS_PASSWORD=%s\n' "$user" "$password" >"$user.env"
  printf '%s_PASSWORD = "%s"\n' "$(echo "$user" | tr 'a-z-' 'A-Z_')" "$password" >>passwords.conf
done
