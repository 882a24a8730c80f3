"""Many runs' worth of spend, for the page's tests and the benchmark."""

from datetime import timedelta
from random import Random

from supervisor.model.clock import now
from supervisor.store import tables

AGENTS = ("claude", "codex", "anthropic:claude-sonnet-4-5", "ollama:qwen3")


def add_spend(store, ids, days, projects=25, before=timedelta()):
    """Spread over the last `days`. Every third run has had a reviewer, and the last agent has no price."""
    random, rows = Random(0), []
    for number, run_id in enumerate(ids):
        at = now() - before - timedelta(days=(len(ids) - 1 - number) * days // len(ids))
        run = {"run_id": run_id, "project": f"/home/me/src/project-{random.randrange(projects)}"}
        run |= {"day": at.astimezone().date().isoformat(), "last_at": at}
        for agent in random.sample(AGENTS, 1 if number % 3 else 2):
            tokens = random.randrange(10_000, 2_000_000)
            rows.append(run | {"agent": agent, "tokens": tokens, "cost_usd": tokens / 1e6 * (agent != AGENTS[-1])})
    with store.writing() as db:
        db.execute(tables.charges.insert(), rows)
    return rows
