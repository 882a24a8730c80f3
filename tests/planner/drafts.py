"""Plans that a scripted planner hands in."""

from textwrap import indent

# Each launch hands in the next draft, or says the next words. In a task, it writes the file that the test asks for.
AGENT = """
test -z "$SUPERVISOR_PLAN" && echo done > $SUPERVISOR_TASK_ID.txt && echo DONE && exit
n=$SUPERVISOR_ITERATION; cat > $ROOT/briefing$n; echo $n >> $ROOT/launches
echo junk > junk.txt; git add junk.txt; git commit -qm Junk
test -e $ROOT/draft$n && cp $ROOT/draft$n $SUPERVISOR_PLAN
test -e $ROOT/script$n && . $ROOT/script$n
echo '{"tokensUsed": 100, "costUsd": 0.25}'
"""


def task(name, check=None, tests=None, **keys):
    lines = [f"id: {name}", *(f"{key}: {value}" for key, value in (keys | {"check": check}).items() if value)]
    lines += [f"``` test={path}\n{text}\n```" for path, text in (tests or {}).items()]
    return f"- [ ] Write {name}\n" + indent("\n".join(lines), "  ") + "\n"


def sound(name, test=None, **keys):
    return task(name, f"sh tests/{name}.sh", {f"tests/{name}.sh": test or f"test -e {name}.txt"}, **keys)


def hands_in(repo, *drafts, **keys):
    for number, draft in enumerate(drafts, 1):
        if draft:
            (repo.root / f"draft{number}").write_text(draft)
    return repo.goal(**{"agent": {"command": AGENT}, "check": "true", "plan": "PLAN.md"} | keys)
