#!/bin/sh
# A throwaway PostgreSQL server on loopback: postgres.sh start|restart|stop FOLDER PORT
set -eu
action=$1 folder=$2 port=$3
bin=${TEST_POSTGRES_BIN:?name the folder that holds initdb and pg_ctl}

as_owner() {
    # The server refuses to run as root.
    if [ "$(id -u)" -eq 0 ]; then runuser -u postgres -- "$@"; else "$@"; fi
}

cd "$folder"
options="-p $port -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
case $action in
start)
    if [ "$(id -u)" -eq 0 ]; then chown postgres .; fi
    as_owner "$bin/initdb" -D data -U tester -A trust -E UTF8 --no-sync >/dev/null
    as_owner "$bin/pg_ctl" -s -w -D data -l log -o "$options" start
    ;;
restart) as_owner "$bin/pg_ctl" -s -w -D data -l log -o "$options" -m immediate restart ;;
stop) as_owner "$bin/pg_ctl" -s -w -D data -m immediate stop ;;
esac
