"""Tokens and cost: live, exact at the end, and right after a resume or a kill."""

import pytest

from supervisor.agents.prices import cost_of
from supervisor.agents.programs.agent import check_setup
from supervisor.agents.programs.events import FinalUsage, Total, Usage
from supervisor.agents.programs.meter import Meter
from supervisor.agents.protocol import Ending
from supervisor.errors import SupervisorError
from supervisor.goal.model import Goal
from tests.presets.bench import HANG, NAMES, Bench, recording
from tests.presets.scripts import ending, logs, opening, prints, runs, says

FIRST, SECOND = (1100, 1000, 20), (2200, 2000, 30)
MODELS = {"codex": "gpt-5", "gemini": "gemini-2.5-pro"}
with_a_log = pytest.mark.parametrize("name", MODELS)


def price(name, *requests):
    return pytest.approx(sum(cost_of(MODELS[name], input=i, cached=c, output=o) for i, c, o in requests))


@pytest.mark.parametrize("name", NAMES)
def test_spend_counts_before_the_program_ends(name, tmp_path):
    bench = Bench(tmp_path, name)
    bench.program.will_replay("sigterm", then=HANG)
    bench.halt_when = lambda: (bench.spend + bench.provisional).cost_usd > 0
    assert bench.work(model=MODELS.get(name)).ending is Ending.HALTED
    assert bench.spend.tokens > 0
    assert bench.spend.estimated


def test_claude_killed_is_charged_each_request_once_with_its_whole_output(tmp_path):
    bench = Bench(tmp_path, "claude")
    bench.program.will(recording("claude", "success")[:-1], then="exit 137")
    bench.work()
    assert (bench.spend.tokens, bench.spend.estimated) == (3450, True)
    assert bench.spend.cost_usd == pytest.approx(0.0033, rel=0.5)


@with_a_log
def test_the_session_log_gives_exact_figures_at_once(name, tmp_path):
    bench = Bench(tmp_path, name)
    bench.program.will(opening(name), then=logs(name, bench.home, FIRST) + prints(runs(name, "ls", "")) + HANG)
    bench.halt_when = lambda: bench.spend.tokens > 0
    bench.work()
    assert (bench.spend.tokens, bench.spend.cost_usd) == (1120, price(name, FIRST))


@with_a_log
def test_a_log_that_is_written_after_the_total_adds_nothing(name, tmp_path):
    bench = Bench(tmp_path, name)
    late = f"until [ -e charged ]; do sleep 0.02; done\n{logs(name, bench.home, FIRST, SECOND)}touch logged; {HANG}"
    bench.program.will(opening(name), then=logs(name, bench.home) + prints(ending(name)) + late)
    polls_since = []

    def after_a_poll_of_the_log():
        if bench.spend.tokens:
            (tmp_path / "charged").touch()
        polls_since.extend(tmp_path.glob("logged"))
        return len(polls_since) > 1

    bench.halt_when = after_a_poll_of_the_log
    bench.work(model=MODELS[name])
    assert polls_since
    assert bench.spend.tokens == 3350


@with_a_log
def test_what_was_logged_is_not_charged_again_at_the_end(name, tmp_path):
    bench = Bench(tmp_path, name)
    bench.program.will(opening(name), then=logs(name, bench.home, FIRST) + prints(says(name, "Hi") + ending(name)))
    bench.work()
    assert (bench.spend.tokens, bench.spend.cost_usd, bench.spend.estimated) == (
        3350,
        price(name, FIRST, SECOND),
        False,
    )


@with_a_log
def test_a_resumed_launch_is_not_charged_for_what_its_log_already_held(name, tmp_path):
    bench = Bench(tmp_path, name)
    for requests in ([FIRST], [FIRST, SECOND]):
        bench.program.will(opening(name), then=logs(name, bench.home, *requests) + prints(says(name, "Hi")) + "exit 9")
        bench.work(session="resume")
    assert bench.spend.tokens == 3350


def test_codex_resumed_after_a_kill_makes_up_for_the_guess(tmp_path):
    bench = Bench(tmp_path, "codex")
    bench.program.will(opening("codex") + says("codex", "Working on it."), then="exit 137")
    bench.program.will(opening("codex") + ending("codex"))
    bench.work(session="resume")
    assert 0 < bench.spend.tokens < 3350
    bench.work(session="resume")
    assert bench.spend.tokens == 3350


def test_codex_in_fresh_sessions_is_charged_each_total(tmp_path):
    bench = Bench(tmp_path, "codex")
    for _ in range(2):
        bench.program.will_replay("success")
        bench.work()
    assert bench.spend.tokens == 6700


def test_an_older_claude_resumed_is_not_charged_its_session_totals(tmp_path):
    bench = Bench(tmp_path, "claude")
    for case in ("success", "resume"):
        *events, result = recording("claude", case)
        bench.program.will([*events, result | {"model_usage_since_last_result": None}])
        bench.work(session="resume")
    assert bench.spend.tokens == 3450 + 2280


def test_a_total_of_many_requests_is_not_priced_as_one_long_request():
    meter = Meter("gemini-2.5-pro", None, briefing="", saved={})
    meter.count(Total((FinalUsage(Usage(5_000_000, output=50_000)),)))
    assert meter.exact.cost_usd == price("gemini", *[(50_000, 0, 500)] * 100)


def test_the_goals_prices_come_before_the_programs(tmp_path):
    bench = Bench(tmp_path, "opencode")
    bench.program.will_replay("success")
    bench.work(prices={"input": 100, "output": 1000})
    assert bench.spend.cost_usd == pytest.approx(0.38)


@pytest.mark.parametrize(("budget", "expected"), [(None, Ending.FINISHED), (5, Ending.ENVIRONMENT)])
def test_an_unknown_price_never_passes_silently(budget, expected, tmp_path):
    bench = Bench(tmp_path, "codex")
    bench.program.will_replay("success")
    reply = bench.work(model="home-made", cost_budget=budget)
    assert (reply.ending, bench.spend.tokens) == (expected, 3350)
    assert ("`prices" in reply.reason) == bool(budget)
    assert any("home-made" in entry.get("reason", "") for entry in bench.logged.entries)


def test_an_unknown_price_stops_a_launch_that_has_a_cost_budget(tmp_path):
    bench = Bench(tmp_path, "opencode")
    step = recording("opencode", "sigterm")[-1]
    bench.program.will([step | {"part": step["part"] | {"cost": 0}}], then=HANG)
    assert bench.work(cost_budget=5).ending is Ending.ENVIRONMENT


def test_setup_refuses_a_cost_budget_only_where_no_price_can_be_known(tmp_path):
    def check(name, budget=5, **keys):
        goal = Goal.model_validate({"goal": "Go", "agent": {"preset": name} | keys, "breaker": {"cost_budget": budget}})
        check_setup(goal.agent, goal, Bench(tmp_path, name).executor.env)

    check("codex")
    check("codex", model="gpt-5")
    check("codex", model="home-made", budget=None)
    check("codex", model="home-made", prices={"input": 1, "output": 1})
    check("claude", model="home-made")
    check("gemini", model="auto")
    with pytest.raises(SupervisorError, match=r"home-made.*`prices"):
        check("codex", model="home-made")


@pytest.mark.parametrize(
    ("name", "event"),
    [
        ("codex", {"type": "item.completed", "item": {"type": "collab_tool_call", "tool": "spawn_agent"}}),
        ("opencode", {"type": "tool_use", "part": {"callID": "1", "tool": "task", "state": {"output": "Looked."}}}),
    ],
)
def test_subagents_that_the_user_has_allowed_make_the_figure_an_estimate(name, event, tmp_path):
    bench = Bench(tmp_path, name)
    bench.program.will([event, *recording(name, "success")])
    bench.work()
    assert bench.spend.estimated
