from tests.harness import work


def test_a_broken_check_is_marked_and_not_counted(site, project):
    project.write("out", "5 failed, 7 passed in 0.1s")
    project.write("broken", "!!! Interrupted: 1 error during collection !!!\n1 error in 0.1s")
    project.goal(agent={"command": "cp broken out"}, check="cat out; false", breaker={"max_iterations": 2})
    page = site.get(f"/runs/{work(project).id}").text
    assert "Broken at iteration 1, through iteration 2" in page
    assert "1 failing" not in page
    assert "broken" in site.get("/runs").text
