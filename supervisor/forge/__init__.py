"""GitHub, GitLab and Gitea, through their own programs and the user's login."""
