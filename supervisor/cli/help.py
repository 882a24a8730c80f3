"""`--help`, with the commands under headings."""

from typing import Any

from typer.core import TyperGroup


class HeadedGroup(TyperGroup):
    """Lists each command under its `rich_help_panel`, which Typer itself heeds only when it draws boxes."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        headings: dict[str, list[tuple[str, str]]] = {}
        for name, command in self.commands.items():
            heading = getattr(command, "rich_help_panel", None) or "Commands"
            headings.setdefault(heading, []).append((name.ljust(width), command.get_short_help_str(limit=200)))
        for heading, rows in headings.items():
            with formatter.section(heading):
                formatter.write_dl(rows)
