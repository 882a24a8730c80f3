"""What the pages and the metrics show."""

import re
from datetime import timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from supervisor.api import upkeep
from supervisor.model.clock import now
from supervisor.model.run import Run, Status
from supervisor.store import transitions
from supervisor.store.tables import escalations, runs
from supervisor.web import pages, transcript
from supervisor.web.charts import chart_of
from supervisor.web.text import headline, sections_of
from tests.harness import work
from tests.model_server import ModelServer, Say
from tests.support import Project, wait_for
from tests.web.client import MARKUP, blocked, marked_up


def add_run(store, number, **columns):
    place = {"goal_file": f"/{number}.yaml", "workspace": f"/{number}", "host": store.host, "agent": "claude"}
    moment = now() + timedelta(seconds=number)
    return transitions.create(store, Run(goal=f"Goal {number}.", created_at=moment, **place | columns), {})


def metrics_of(site):
    families = text_string_to_metric_families(site.get("/metrics").body)
    samples = (sample for family in families for sample in family.samples)
    return {":".join([s.name.removeprefix("supervisor_"), *s.labels.values()]): s.value for s in samples}


def test_empty_pages_say_what_to_do(site):
    assert "supervisor init" in site.get("/").text
    assert "supervisor init" in site.get("/runs").text
    assert "There are no runs yet" in site.get("/runs/last", 404).text


def test_markup_in_a_goal_an_action_and_an_error_stays_text(any_database, site, project):
    at = f"/runs/{marked_up(project).id}"
    for path in ("/", "/runs", at, f"{at}/iterations/1", f"{at}/changes", f"{at}/transcript?iteration=1"):
        reply = site.get(path)
        assert MARKUP in reply.text
        assert not re.search(r'<img src=[xy]|<script>|href="http|src="/b|\x1b|\x07', reply.body)
    assert site.get(f"{at}/iterations/1").text.count(MARKUP) == 5  # heading, action, error, output and patch
    assert "<script>" not in site.get("/runs?q=%22%3E%3Cscript%3E%00&did=resume&run=%00").body


def test_a_summary_keeps_an_agents_words_as_they_were():
    words = r"__init__.py *a* \.py &amp; <b> <http://a.invalid> [a][b]"
    [section] = sections_of(f"# Run\n\n## Tried\n\n- {words}\n\n\\# Mine\n\n[b]: /b\n\n```\n## <i>\n```")
    assert section.title == "Tried"
    assert section.body.striptags() == f"{words} # Mine [b]: /b ## <i>"
    assert set(re.findall(r"<(\w+)", section.body)) == {"ul", "li", "p", "pre", "code"}


def test_nothing_in_a_goal_hides_the_rest_of_a_summary():
    summary = f"## Goal\n\n{'- ' * 40}x\n\n## Why it stopped\n\nIt asks."
    assert sections_of(summary)[1].body.striptags() == "It asks."


def test_runs_are_filtered_searched_and_paged(any_database, site, store, monkeypatch):
    monkeypatch.setattr(pages, "RUNS_A_PAGE", 2)
    for number in range(5):
        add_run(store, number, status=Status.PAUSED if number % 2 else Status.SUCCEEDED, trend=[3, 3], cost_budget=2)

    def listed(query):
        return "".join(re.findall(r"Goal (\d)\.", site.get(f"/runs?{query}").text))

    assert [listed(f"page={page}") for page in (1, 2, 3, 4)] == ["43", "21", "0", ""]
    assert (listed("status=succeeded&page=2"), listed("q=goal+3"), listed("q=%25")) == ("0", "3", "")
    assert 'href="/runs?status=succeeded&amp;q=&amp;page=2"' in site.get("/runs?status=succeeded").body
    assert "succeeded (nothing to do) 3 → 3 3 0 0 $0.00 of $2.00" in site.get("/runs").text


def test_the_inbox_is_paged_with_the_oldest_first(site, project, monkeypatch):
    monkeypatch.setattr(pages, "ESCALATIONS_A_PAGE", 1)
    older, newer = blocked(project), blocked(Project(project.root, "other"))
    shown = [re.findall(r'action="/runs/(\w+)/resume', site.get(f"/?page={page}").body) for page in (1, 2, 3)]
    assert shown == [[older.id], [newer.id], [newer.id]]


def test_a_run_whose_process_is_gone_is_pointed_out(site, store):
    add_run(store, 1, status=Status.RUNNING, pid=1)
    assert "Goal 1. was interrupted, and nothing will continue it" in site.get("/").text


def test_bad_addresses_are_explained(site, project):
    at = f"/runs/{blocked(project).id}"
    for path in ("/?page=0", "/runs?page=x", f"/runs?page={'9' * 5000}", "/runs?status=x", f"{at}/transcript?from=-1"):
        assert re.search("takes a number|no status", site.get(path, 400).text)
    assert "has had 1 iteration" in site.get(f"{at}/iterations/2", 404).text
    assert "No run has the id" in site.get("/runs/%00", 404).text
    assert "Which one?" in site.get(f"{at}/transcript?from=999").text


def test_a_run_has_its_chart_its_ledger_and_each_iterations_changes(site, store, project, monkeypatch):
    monkeypatch.setattr(pages, "ATTEMPTS_A_PAGE", 2)
    project.write("the count", "5\n")
    agents = {"idler": {"command": "true"}, "fixer": {"command": "echo $((5 - SUPERVISOR_ITERATION)) > 'the count'"}}
    check = "echo \"$(cat 'the count') failed, 1 passed in 0.1s\"; false"
    breaker = {"stagnation": 2, "max_iterations": 3}
    project.goal(agents=agents, agent="idler", fallback=["fixer"], check=check, breaker=breaker)
    run = work(project)
    overview = site.get(f"/runs/{run.id}")
    for said in ("At the start: 5", "Iteration 3: 2", "fixer took over at iteration 3", "iteration 3: max-iterations"):
        assert said in overview.text
    assert re.findall(r'id="attempt-(\d)', overview.body + site.get(f"/runs/{run.id}?page=2").body) == ["3", "2", "1"]
    third = site.get(f"/runs/{run.id}/iterations/3").text
    assert "2 failed, 1 passed" in third
    assert "Changes the count +1 \N{MINUS SIGN}1 @@ -1 +1 @@ -5 +2" in third
    assert "No files were changed" in site.get(f"/runs/{run.id}/iterations/1").text

    with store.writing() as db:
        db.execute(runs.update().values(host="elsewhere"))
    assert "are on elsewhere" in site.get(f"/runs/{run.id}/iterations/3").text
    assert "No daemon is running on elsewhere" in site.get("/").text


@pytest.mark.parametrize("scores", [(0, 0), (-3.5, 12), (99.91, 99.97)])
def test_any_score_stays_inside_the_chart(supervisor, project, scores):
    project.write("score", f"{scores[0]:.9f}")
    check = {"run": "echo score $(cat score); false", "score": {"pattern": r"score (\S+)", "better": "higher"}}
    project.goal(agent={"command": f"echo {scores[1]:.9f} > score"}, check=check, breaker={"max_iterations": 1})
    plot = chart_of(supervisor, work(project), []).measure
    assert (plot.title, len(plot.dots)) == ("Score", 2)
    assert 0 <= plot.dots[1].y <= plot.dots[0].y <= 100


def test_the_transcript_is_paged_and_marks_what_the_command_says_has_left_the_view(
    site, supervisor, project, monkeypatch
):
    monkeypatch.setattr(transcript, "WINDOW", 5)
    calls = [Say(calls=[("write_file", {"path": f"file{n}", "content": "<b>"})]) for n in range(8)]
    with ModelServer([*calls, "Finished"]) as server:
        manager = {"type": "sliding_window", "params": {"window_size": 6}}
        project.goal(agent=server.agent(conversation_manager=manager), check="test -e file7")
        run = work(project)
    marked = {}
    for first in range(1, run.last_seq + 1, 5):
        marked |= {entry.stored.message.seq: entry.fate for entry in transcript.entries_of(supervisor, run, first)}
    fates = supervisor.view(run.id).fates
    assert marked == {seq: fates.get(seq, "") for seq in marked}
    assert set(marked.values()) == {"", "dropped"}
    page = site.get(f"/runs/{run.id}/transcript?from=3")
    assert "dropped from view #4 write_file file1 path file1 content <b> result Wrote" in page.text
    assert page.body.count('<details class="call">') == 3  # the first is a result whose call is on the page before


def test_metrics_count_what_is_stored_and_pruning_is_no_restart(any_database, site, store, project):
    assert metrics_of(site)["oldest_escalation_age_seconds"] == metrics_of(site)[f"daemon_up:{store.host}"] == 0
    report = '{"tokensUsed": 700, "costUsd": 0.25}'
    run = blocked(project, agent={"command": f"echo 'BLOCKED: Why?'; echo '{report}'"})
    site.post(f"/runs/{run.id}/resume")
    process = project.spawn("daemon")
    wait_for(lambda: metrics_of(site)["trips:blocked"] == 2, "the second escalation")
    before = metrics_of(site)
    process.terminate()
    expected = {"runs:escalated": 1, "runs:running": 0, "open_escalations": 1, "trips:idle": 0, "tokens_used": 1400}
    assert before.items() >= (expected | {"cost_usd": 0.5, f"daemon_up:{store.host}": 1}).items()
    assert 0 < before["oldest_escalation_age_seconds"] < 600
    assert abs(before[f"daemon_last_heartbeat_timestamp_seconds:{store.host}"] - now().timestamp()) < 600

    site.post(f"/runs/{run.id}/cancel")
    upkeep.prune(store, now())
    after = metrics_of(site)
    assert (after["tokens_used"], after["daemon_tokens_used"], after["daemon_cost_usd"]) == (0, 700, 0.25)
    assert " counter\n" not in site.get("/metrics").body


def test_a_broken_database_is_reported_and_not_to_strangers(site, store):
    with store.writing() as db:
        escalations.drop(db)
    assert (reply := site.send("GET", "/healthz")).status == 503
    assert reply.body == "unavailable\n"
    assert "Storage error" in site.get("/metrics", 503).text


def test_a_search_takes_every_word_in_any_field_and_case(any_database, supervisor, store):
    first = add_run(store, 1, workspace="/srv/billing", agent="codex")
    second = add_run(store, 2, workspace="/srv/Übersicht (Straße)", status=Status.PAUSED)
    for search, found in [
        ("CODEX billing goal", [first]),
        ("billing paused", []),
        ("übersicht PAUSED", [second]),
        ("U\N{COMBINING DIAERESIS}BERSICHT", [second]),
        ("(straße)", [second]),
        ("ü.*", []),
    ]:
        assert [run.id for run in supervisor.runs(search=search)] == [run.id for run in found], search


@pytest.mark.parametrize(
    ("goal", "title"),
    [
        ("#482 Fix the login", "#482 Fix the login"),
        ("## Fix C# ##\nmore", "Fix C#"),
        ('---\ntitle: "Ship it"\n---\n# Notes', "Ship it"),
        ("+++\nowner = 1\n+++\n\n<!-- a\ntemplate -->\n=====\nShip it", "Ship it"),
        ("---", "---"),
    ],
)
def test_a_goal_is_titled_as_its_writer_would(goal, title):
    assert headline(goal) == title


def test_a_run_that_is_held_back_says_so(site, store):
    run = add_run(store, 1, status=Status.INTERRUPTED, detached=True, crashes=2)
    for path in ("/", f"/runs/{run.id}"):
        assert "it is held back" in site.get(path).text
