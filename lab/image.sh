#!/bin/bash
# Build an image with buildah, with no registry, and print the path of its archive.
#
#   image.sh pause | tools | shop | cclh        makes localhost/NAME:lab
#   image.sh released                           the same, with the last release installed over cclh
#   image.sh nginx | postgres | redis | rabbitmq | hotrod | api    makes a directory for registry.py
#
# shop, api and cclh are built from their Dockerfiles, on a base made of this machine's CPython.
# cclh links to PyTorch in .venv, which lab.sh mounts in every container at /opt/venv.
# Run it outside the lab's network: pip must reach its index. Layers are kept in CACHE.
set -euo pipefail
HERE=$(dirname "$(readlink -f "$0")")
PYTHON=python$(cat "$HERE/../.python-version") VENV=$HERE/../.venv
CACHE=${CACHE:-$HOME/.cache/rcalab/images}
TOOLS=${TOOLS:-$HOME/.cache/rcalab/tools}
mkdir -p "$CACHE/registry"
exec 3>&1 >&2 9>"$CACHE/lock"; flock 9
work=$(mktemp -d -p "$CACHE"); trap 'rm -rf "$work"' EXIT
root=$work/root instructions= # a fill_ function may add Dockerfile instructions

buildah() { command buildah --root "$CACHE/storage" --runroot "$CACHE/run" --storage-driver overlay "$@"; }
get_image_id() { buildah images --quiet "localhost/$1:lab" 2>/dev/null; }

add_libraries() { # add_libraries FILE...: copy the shared libraries that they link to
  { ldd "$@" 2>/dev/null || true; } | # it fails on scripts and static programs
    awk '$2 == "=>" && $3 ~ /^\// {print $3, "/usr/lib/" $1} $1 ~ /^\/.*ld-linux/ {print $1, $1}' |
    sort -u | while read -r lib destination; do install -D "$lib" "$root$destination"; done
}

add_shell() {
  install -D "$(command -v busybox)" "$root/bin/busybox"
  for applet in $(busybox --list | grep -vx busybox); do ln -s busybox "$root/bin/$applet"; done
  mkdir -p "$root/etc"; mkdir -m 1777 "$root/tmp"
  echo 'root:x:0:0::/root:/bin/sh' >"$root/etc/passwd"; echo 'root:x:0:' >"$root/etc/group"
}

fill_pause() {
  gcc -Os -static -s -o "$root/pause" -x c - <<END
#include <signal.h>
#include <unistd.h>
static void quit(int sig) { _exit(0); }
int main(void) { signal(SIGTERM, quit); signal(SIGCHLD, SIG_IGN); for (;;) pause(); }
END
}

add_programs() { # add_programs FILE...
  install -D -t "$root/usr/bin" "$@"; add_libraries "$@"
}

unpack_packages() { # unpack_packages DIRECTORY PATTERN...: Debian packages that install.sh downloaded
  local pattern package
  for pattern in "${@:2}"; do
    for package in "$TOOLS"/debs/${pattern}_*.deb; do dpkg-deb --extract "$package" "$1"; done
  done
}

fill_tools() { add_shell; add_programs "$(command -v redis-server)"; }
fill_redis() { add_shell; add_programs "$(command -v redis-server)" "$(command -v redis-cli)"; }
fill_hotrod() { add_shell; add_programs "$TOOLS/bin/example-hotrod"; }

fill_nginx() {
  add_shell; unpack_packages "$work/debian" nginx; add_programs "$work/debian/usr/sbin/nginx"
  mkdir -p "$root"/run "$root"/var/{lib,log}/nginx
  echo 'nginx:x:101:101::/:/bin/false' >>"$root/etc/passwd"; echo 'nginx:x:101:' >>"$root/etc/group"
}

fill_postgres() { # initdb runs here, because it would cost each pod a second of CPU time
  local prefix=/usr/lib/postgresql/15
  add_shell; unpack_packages "$root" 'postgresql*'
  rm -r "$root$prefix"/lib/{bitcode,llvmjit*} "$root"/usr/share/{doc,locale} "$root/usr/share/postgresql/15/man"
  add_libraries "$root$prefix"/bin/{postgres,initdb,psql}
  install -D {,"$root"}/usr/share/zoneinfo/UTC
  install -D "$HERE/webapp/schema.sql" "$root/schema.sql"
  echo 'postgres:x:999:999::/tmp:/bin/sh' >>"$root/etc/passwd"
  instructions="ENV PATH=$prefix/bin:/bin PGDATA=/var/lib/postgresql/data
RUN mkdir -p \$PGDATA /var/run/postgresql && chown 999 \$PGDATA /var/run/postgresql
USER 999
RUN initdb --no-sync --encoding UTF8 --wal-segsize 1 && echo 'host all all all md5' >>\$PGDATA/pg_hba.conf && postgres --single -F postgres </schema.sql"
}

fill_rabbitmq() {
  add_shell; unpack_packages "$root" rabbitmq-server 'erlang-*'
  rm -r "$root/usr/share"
  add_libraries "$root"/usr/lib/erlang/{erts-*/bin/*,lib/crypto-*/priv/lib/*.so}
  ln -s /bin/env "$root/usr/bin/env"
  instructions="ENV PATH=/usr/lib/rabbitmq/bin:/usr/bin:/bin HOME=/tmp LANG=C.UTF-8"
}

fill_base() { # a substitute for python:3.14-slim
  local prefix; prefix=$($PYTHON -c 'import sys; print(sys.base_prefix)')
  local stdlib=$root/usr/local/lib/$PYTHON
  add_shell
  mkdir -p "$root/usr/local"
  tar -C "$prefix" -c --exclude={site-packages,test,EXTERNALLY-MANAGED,'*.opt-?.pyc','*.a'} \
    "lib/$PYTHON" "bin/$PYTHON" | tar -C "$root/usr/local" -x
  ln -s "$PYTHON" "$root/usr/local/bin/python"
  add_libraries "$prefix/bin/$PYTHON" "$prefix/lib/$PYTHON"/lib-dynload/*.so
  # Libraries that manylinux wheels require from the system.
  for lib in libstdc++.so.6 libgcc_s.so.1 libpthread.so.0 libdl.so.2 libresolv.so.2 librt.so.1 libutil.so.1; do
    install -D "$(gcc -print-file-name=$lib)" "$root/usr/lib/$lib"
  done
  chroot "$root" /usr/local/bin/python -m compileall -q "${stdlib#"$root"}"
  chroot "$root" /usr/local/bin/python -m ensurepip --default-pip
}

fill_borrower() { # pip's usual PyTorch is 4.6 GB, too much to copy into an archive and two nodes
  local packages=lib/$PYTHON/site-packages
  fill_base
  list_torch_packages | while read -r name; do ln -s "/opt/venv/$packages/$name" "$root/usr/local/$packages"; done
}

list_torch_packages() {
  ls "$VENV/lib/$PYTHON/site-packages" | grep -E '^(torch(gen|-.*)?$|functorch|triton|nvidia|cuda)'
}

build_from_scratch() { # build_from_scratch NAME COMMAND
  local recipe; recipe=$({ cat "$0" "$HERE/webapp/schema.sql"; $PYTHON -VV; [ "$1" != borrower ] || list_torch_packages; } | sha256sum)
  [ -z "$(get_image_id "$1")" ] || [ "$recipe" != "$(cat "$CACHE/$1.recipe" 2>/dev/null)" ] || return 0
  mkdir -m 755 "$root"; "fill_$1"
  printf 'FROM scratch\nCOPY root /\nENV PATH=/usr/local/bin:/usr/bin:/bin\nCMD ["%s"]\n' "$2" >"$work/Dockerfile"
  echo "$instructions" >>"$work/Dockerfile"
  buildah build --quiet --isolation chroot --tag "localhost/$1:lab" "$work"
  echo "$recipe" >"$CACHE/$1.recipe"
}

build_from_dockerfile() { # build_from_dockerfile NAME BASE CONTEXT [ARGUMENT...]
  build_from_scratch "$2" python
  # Give pip in the build this machine's configuration, and the files and directories that it names.
  $PYTHON -m pip config list | sed -E "s/^(:env:|global)\.([^=]+)='(.*)'/\2 = \3/;t;d" | sort -u -k1,1 |
    cat <(echo '[global]') - >"$work/pip.conf"
  local mounts=(--volume "$work/pip.conf:/etc/pip.conf:ro") path
  # An on-disk index links to sibling files, so mount its parent directory.
  for path in $(grep -oP '(?<= )/\S+|(?<=file://)/\S+(?=/simple)' "$work/pip.conf"); do
    [ ! -e "$path" ] || mounts+=(--volume "$path:$path:ro")
  done
  buildah build --layers --isolation chroot --pull-never "${mounts[@]}" \
    --build-arg "BASE=localhost/$2:lab" --tag "localhost/$1:lab" "${@:4}" "$3"
}

build_released() { # needs the image cclh, whose layers it shares
  local commit; commit=$(cat "$HERE/released-commit")
  git -C "$HERE" cat-file -e "$commit" || exit 0 # a shallow clone: print no archive
  mkdir "$work/released"
  git -C "$HERE/.." archive "$commit" cclh pyproject.toml README.md LICENSE | tar -C "$work/released" -x
  cat >"$work/released/Dockerfile" <<END
FROM localhost/cclh:lab
USER 0
COPY . /tmp/build
RUN python -m pip uninstall --yes cclh && python -m pip install /tmp/build && rm -rf /tmp/build
USER 65532:65532
END
  build_from_dockerfile released borrower "$work/released" --volume "$VENV:/opt/venv:ro"
}

case ${1:-} in
  pause) build_from_scratch pause /pause ;;
  tools | nginx | postgres | redis | rabbitmq | hotrod) build_from_scratch "$1" /bin/sh ;;
  api) build_from_dockerfile api base "$HERE/webapp/api" ;;
  shop) build_from_dockerfile shop base "$HERE/shop" ;;
  cclh) build_from_dockerfile cclh borrower "$HERE/.." --build-arg TORCH_INDEX= --volume "$VENV:/opt/venv:ro" ;;
  released) build_released ;;
  *) sed -n '2,10s/^# \?//p' "$0"; exit 2 ;;
esac
case $1 in
  pause | tools | shop | cclh | released) archive=$CACHE/$1.tar destination=docker-archive:$work/image:localhost/$1:lab ;;
  *) archive=$CACHE/registry/$1 destination=dir:$work/image ;;
esac
if [ "$(get_image_id "$1")" != "$(cat "$archive.id" 2>/dev/null)" ]; then
  buildah push --quiet --disable-compression "localhost/$1:lab" "$destination"
  rm -rf "$archive"; mv "$work/image" "$archive"; get_image_id "$1" >"$archive.id"
fi
echo "$archive" >&3
