from tests.branches.conftest import repo
from tests.forge.sites import gitea_server, site

__all__ = ["gitea_server", "repo", "site"]
