"""A run has evidence, and results are remembered. Each phase carries its own data, and a branch's work is a tree."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_STATE = sa.table("state", sa.column("run_id"), sa.column("key"), sa.column("value", sa.JSON))
_RUNS = sa.table("runs", *map(sa.column, ("id", "status", "kind", "parent_id", "task_key", "agent", "commit")))
_KEYS = ("position", "goal", "branch", "checks", "merging", "plan", "assignment")


def upgrade() -> None:
    op.add_column("runs", sa.Column("evidence", sa.JSON(none_as_null=True)))
    op.add_column("runs", sa.Column("notes", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("runs", sa.Column("files", sa.JSON(), nullable=False, server_default="{}"))
    op.create_table(
        "results",
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("run_id", "key", name="pk_results"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_results_run_id", ondelete="CASCADE"),
    )
    _add_issues()
    db = op.get_bind()
    for run in db.execute(sa.select(_RUNS)).all():
        its = (_STATE.c.run_id == run.id) & _STATE.c.key.in_(_KEYS)
        try:
            rows = _converted(db, run, dict(db.execute(sa.select(_STATE.c.key, _STATE.c.value).where(its)).all()))
        except (KeyError, TypeError, AttributeError, ValueError):
            continue  # its state is damaged, and it says so when it is opened. The others must still open
        db.execute(_STATE.delete().where(its))
        db.execute(_STATE.insert(), [{"run_id": run.id, "key": key, "value": rows[key]} for key in rows])


def _add_issues() -> None:
    for name in ("issue", "following", "follow_key", "follow_stamp"):
        op.add_column("runs", sa.Column(name, sa.Text()))
    op.add_column("runs", sa.Column("looked_at", sa.DateTime()))
    op.add_column("schedules", sa.Column("label", sa.Text()))
    op.create_table(
        "issues",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("labelled_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_issues"),
    )
    op.drop_index("one_unfinished_run_per_goal", "runs")
    op.drop_index("one_pooled_run_per_goal", "runs")
    of_its_file = "status NOT IN ('succeeded', 'cancelled') AND issue IS NULL"
    for name, columns, where in (
        ("one_unfinished_run_per_goal", ["host", "goal_file"], f"{of_its_file} AND pool IS NULL"),
        ("one_pooled_run_per_goal", ["origin", "goal_file"], f"{of_its_file} AND pool IS NOT NULL"),
        ("one_run_per_issue_or_request", ["follow_key"], "follow_key IS NOT NULL"),
    ):
        op.create_index(
            name, "runs", columns, unique=True, sqlite_where=sa.text(where), postgresql_where=sa.text(where)
        )


def _converted(db: sa.Connection, run: Any, rows: dict[str, Any]) -> dict[str, Any]:
    rows = _with_timeouts(rows)
    old, merging, branch = rows["position"], rows.pop("merging", None) or {}, rows.get("branch")
    goal = rows["goal"] = _without("no_fewer_tests", rows["goal"]) | {"unwritten": []}
    has_ended, checks = run.status in ("succeeded", "cancelled"), rows.get("checks") or {}
    if not checks and old.get("start") and isinstance(goal.get("check"), dict):
        tests = old.get("tests")  # format 0001 knew only how many tests its one check had run
        checks = {"check": {"original": {"runners": ["tests"], "passing": tests} if tests else None}}
    if plan := rows.get("plan"):
        won = (_RUNS.c.parent_id == run.id) & (_RUNS.c.status == "succeeded") & (_RUNS.c.agent == run.agent)
        is_decided = run.kind == "race" and (old.get("tasks_over") or old["phase"] in ("commit", "deliver", "close"))
        winner = (db.scalar(sa.select(_RUNS.c.task_key).where(won)) or "nobody") if is_decided else None
        rows["plan"] = _without("no_fewer_tests", plan) | {"winner": winner}
    if branch:
        rows["branch"] = {key: value for key, value in branch.items() if key not in ("tree", "rechecks", "refusals")}
    # On a branch the checkpoints were not the repository's trees, so the run is prepared again, and judged afresh.
    starts_afresh = bool(branch) and not has_ended
    phase = _phase(run, old, merging, rows)
    if starts_afresh or old["phase"] == "setup":
        phase = {"name": "preparing", "then": phase}
    histories = {name: _history(past, goal) for name, past in checks.items()}
    rows["checks"] = {} if starts_afresh and run.kind != "plan" else histories
    standard = _some(old, "trusted", "protected", "checking", "violated", "undo")
    iteration = _some(old, "waits", "waited", "relaunches") | {
        "new_results": old.get("new_results", old.get("learnt", False))
    }
    if not starts_afresh:
        standard |= _some(old, "originals", "untampered", "with_all_tests")
        iteration |= _some(old, "before") | ({} if old.get("swap") else _some(old, "after"))
    if merging.get("changes_accepted"):
        standard["accepted"] = {"grade": "accepted", "proving_tests": [], "broken_tests": [], "removed_tests": []}
    if merging.get("carried") and not merging.get("changes_accepted"):
        standard["trusted"] = False
    loop = _some(old, "fallbacks_used", "guidance_given", "in_ledger", "answered_at", "accepted", "tamperings")
    loop["signed_off"] = bool(old.get("signed_off") or merging.get("carried"))
    loop["conflicts"] = dict.fromkeys(merging.get("conflicts", ()), "")
    loop["review"] = "\n".join(past.get("review", "") for past in checks.values()).strip()
    trees = _some(old, "start", "latest", "left", "best", "best_level") | {
        "first": old.get("first") or old.get("start")
    }
    rows["position"] = {
        "phase": phase,
        "loop": loop,
        "iteration": iteration,
        "trees": trees,
        "standard": standard,
        "swap": _swap(old.get("swap"), on_branch=bool(branch)),
    }
    return rows


def _phase(run: Any, old: dict[str, Any], merging: dict[str, Any], rows: dict[str, Any]) -> dict[str, Any]:
    name, seq, reply, branch = old["phase"], old.get("briefing_seq"), old.get("reply"), rows.get("branch")
    if name == "close":
        return {"name": "closing"}
    if name == "deliver":
        is_task = (rows.get("assignment") or {}).get("onto")
        return {"name": "met", "tree": run.commit} if is_task else {"name": "delivering"}
    if merging.get("carried"):
        return {"name": "rebasing", "onto": branch["base"], "carried": merging["carried"]}
    if old.get("revert"):  # on a branch, the next check finds its cause again
        return {"name": "checking"} if branch else {"name": "reverting", "undo": old["revert"]}
    if name == "check" or (name == "setup" and reply):
        return {"name": "judging", "reply": reply or {"ending": "halted"}}
    if name == "agent":
        return {"name": "working", "briefing_seq": seq or 0}
    return {"name": "briefing"} if name == "briefing" else {"name": "checking", "briefing_seq": seq}


def _history(past: dict[str, Any], goal: dict[str, Any]) -> dict[str, Any]:
    existing = past.get("existing") or []
    failed = bool(existing) or goal.get("until") == "check"
    return _some(past, "original", "last_failed", "red") | {
        "failed": failed,
        "existing": existing,
        "failed_tests": existing,
    }


def _swap(swap: dict[str, Any] | None, *, on_branch: bool) -> dict[str, Any] | None:
    """One with no paths was a review's. In place, what has changed since may be a person's, and stays."""
    if not swap or (swap["paths"] is None and not on_branch):
        return None
    return {"saved": swap["saved"], "standing_in": swap["originals"], "paths": swap["paths"] or []}


def _some(old: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: old[key] for key in keys if key in old}


def _with_timeouts(value: Any) -> Any:
    """The built-in agent had none by default, and an untouched goal file must still match its run."""
    if isinstance(value, dict):
        is_unbounded = "context_window" in value and value.get("timeout", 0) is None
        return {name: _with_timeouts(item) for name, item in value.items()} | (
            {"timeout": 3600} if is_unbounded else {}
        )
    return list(map(_with_timeouts, value)) if isinstance(value, list) else value


def _without(key: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without(key, item) for name, item in value.items() if name != key}
    return [_without(key, item) for item in value] if isinstance(value, list) else value
