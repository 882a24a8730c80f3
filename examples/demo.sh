#!/bin/sh
# Runs the examples on a copy, with a state folder of their own, so that nothing is left behind.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -R "$(dirname "$0")" "$scratch/examples"
cd "$scratch/examples"
export SUPERVISOR_HOME="$scratch/home"
unset SUPERVISOR_DATABASE_URL SUPERVISOR_NOTIFY SUPERVISOR_NOTIFY_COMMAND

show() {
    printf '\n$'
    for word; do
        case $word in *" "*) printf ' "%s"' "$word" ;; *) printf ' %s' "$word" ;; esac
    done
    echo
    "$@"
}

echo "1. A run that improves is left to finish."
show supervisor start repair/goal.yaml
show supervisor runs diff last

printf '\n2. A run that is stuck is stopped, and goes on after an answer.\n'
code=0
show supervisor start stuck/goal.yaml || code=$?
test "$code" -eq 2
show supervisor runs resume last -m "Shipping is free from 5000 cents."
show supervisor runs

printf '\n3. A plan is worked two tasks at a time, and each lands as a commit that has passed the check.\n'
cp repair_agent.py plan
cd plan
export GIT_CONFIG_GLOBAL="$scratch/gitconfig" GIT_CONFIG_NOSYSTEM=1
git config --global user.name Demo
git config --global user.email demo@example.com
git init -q
git add .
git commit -qm "Start"
show supervisor start --dry-run
show supervisor start
show git --no-pager log --stat --format="%n%h %s" HEAD..conversions
