from tests.branches.conftest import repo
from tests.forge.sites import gitea_server, site
from tests.forge.team import team

__all__ = ["gitea_server", "repo", "site", "team"]
