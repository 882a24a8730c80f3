import os

import pytest
from sqlalchemy import make_url

from supervisor.model.run import Status
from supervisor.store.database import Store
from tests.harness import work
from tests.support import free_port, listening, needs_program


@pytest.mark.parametrize("any_database", ["postgres"], indirect=True)
@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_a_run_is_worked_through_pgbouncer(project, any_database, mode, monkeypatch):
    url, port = make_url(os.environ["SUPERVISOR_DATABASE_URL"]), free_port()
    users = project.write("../users", f'"{url.username}" "{url.password or ""}"')
    settings = project.write(
        "../pgbouncer.ini",
        f"""
        [databases]
        * = host={url.host} port={url.port or 5432}
        [pgbouncer]
        listen_addr = 127.0.0.1
        listen_port = {port}
        unix_socket_dir =
        auth_type = trust
        auth_file = {users}
        pool_mode = {mode}
        {"user = nobody" if os.getuid() == 0 else ""}
        """,
    )
    monkeypatch.setenv("SUPERVISOR_DATABASE_URL", url.set(port=port).render_as_string(hide_password=False))
    project.goal(agent={"command": "echo DONE"})
    with listening([needs_program("pgbouncer"), "-q", settings], port):
        assert [work(project).status for _ in range(3)] == [Status.SUCCEEDED] * 3
        with Store() as store, store.writing() as db:
            assert db.exec_driver_sql("SHOW idle_in_transaction_session_timeout").scalar() == "1min"
