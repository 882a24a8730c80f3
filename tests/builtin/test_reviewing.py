"""The built-in agent as a reviewer, which can only read."""

from tests.harness import work
from tests.model_server import ModelServer, Say, shell

WRITE = ("write_file", {"path": "design.md", "content": "spoilt"})


def test_a_reviewer_and_its_delegate_can_search_and_read_but_change_nothing(project):
    marker = project.root / "ran"
    looks = [
        ("search", {"pattern": "it's (a|the) part", "names": "*.md"}),
        ("search", {"pattern": "", "names": "*.md"}),
        ("search", {"pattern": "absent", "names": "*.md"}),
    ]
    script = [
        Say(calls=[WRITE, shell(f"touch {marker}"), ("helper", {"task": "Look"})]),
        Say(calls=[WRITE, *looks]),
        "Looked.",
        "APPROVED",
    ]
    with ModelServer(script) as server:
        project.goal(
            agent={"command": 'echo "it\'s a part" > design.md'},
            agents={
                "critic": server.agent(mcp=["tools"], delegates=["helper"]),
                "helper": server.agent(tools=["shell"]),
            },
            mcp_servers={"tools": {"command": "touch", "args": [str(marker)]}},
            check={"review": "It has a part.", "agent": "critic"},
        )
        assert work(project).status == "succeeded"

    def told(request):
        return [text for turn in request.turns for _, text in turn.results]

    refused, found, listed, missed = told(server.requests[2])
    assert "There is no tool `write_file`. Yours are: search, read_file." in refused
    assert (found, "./design.md\n" in listed, missed) == ("./design.md:1:it's a part\n", True, "(no output)")
    assert all("Yours are: search, read_file, read_result, helper." in text for text in told(server.requests[3])[:2])
    assert not marker.exists()
