#!/bin/sh
# Installs the programs that the integration tests drive: a browser, Postgres, and an ARM
# compiler and emulator for the NEON kernels. It needs apt and root; elsewhere it says what is
# missing.
set -eu
missing=""
need() { command -v "$1" >/dev/null || missing="$missing $2"; }

need chromium chromium
# Debian keeps Postgres off the PATH. The tests start their own server.
ls /usr/lib/postgresql/*/bin/pg_ctl >/dev/null 2>&1 || need pg_ctl postgresql
if [ "$(uname -sm)" = "Linux x86_64" ]; then
    need aarch64-linux-gnu-gcc "gcc-aarch64-linux-gnu libc6-dev-arm64-cross"
    need qemu-aarch64 qemu-user
fi

[ -n "$missing" ] || exit 0
if command -v apt-get >/dev/null && [ "$(id -u)" = 0 ]; then
    apt-get update -qq
    # shellcheck disable=SC2086
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
else
    echo "Tests that need these will skip, or fail, until you install them:$missing" >&2
fi
