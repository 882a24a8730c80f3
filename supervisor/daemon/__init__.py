"""Takes queued runs, fires schedules, sends notifications and talks to systemd."""
