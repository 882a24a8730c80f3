#!/bin/sh
# Runs an example on a copy, with a state folder of their own, so that nothing is left behind.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -R "$(dirname "$0")/plan" "$scratch/conversions"
cp "$(dirname "$0")/repair_agent.py" "$scratch/conversions"
cd "$scratch/conversions"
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

export GIT_CONFIG_GLOBAL="$scratch/gitconfig" GIT_CONFIG_NOSYSTEM=1
git config --global user.name Demo
git config --global user.email demo@example.com
git init -q
git add .
git commit -qm "Start"

echo "1. The evening: a paragraph becomes a plan, whose tests are seen to fail."
show supervisor plan "Get the conversions right: metres(3) is 3000, metres_a_second(3, 60) is 50, and grams(2) is 2000." \
    --agent "python3 -B repair_agent.py" --check "python3 -B -m unittest" --yes
show cat PLAN.md

printf '\n2. The night: two tasks land as commits that their tests prove. One is stuck, and is parked.\n'
code=0
show supervisor start || code=$?
test "$code" -eq 2

printf '\n3. The morning: an answer, and a merge.\n'
show supervisor runs resume last -m "A kilogram has 1000 grams."
show supervisor runs
show supervisor runs merge last
show git --no-pager log --stat --format="%n%h %s" -3
