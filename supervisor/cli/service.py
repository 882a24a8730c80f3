"""`supervisor service install`: the daemon as a systemd user service."""

import os
from typing import Annotated

import typer

from supervisor.errors import SupervisorError


def install(
    print_only: Annotated[bool, typer.Option("--print", help="Print the unit and write nothing.")] = False,
) -> None:
    """Write the daemon's systemd user unit, and print the commands that enable it."""
    from supervisor.daemon import service
    from supervisor.model.home import home

    if print_only:
        typer.echo(service.user_unit(home()), nl=False)
        return
    try:
        replaced = service.write_unit(home())
        created = service.write_environment()
    except OSError as error:
        raise SupervisorError(
            f"Cannot write {error.filename or 'the unit'}: {error.strerror}. --print shows the unit and writes nothing."
        ) from None

    kept = f" The one that was there is now {service.UNIT}.bak." if replaced else ""
    typer.echo(f"Wrote {service.unit_path()}.{kept}")
    typer.echo(f"{'Wrote' if created else 'Kept'} {service.environment_path()}.")
    typer.echo("The daemon does not see your shell's variables, so put your keys in that file.")
    if os.environ.get("SUPERVISOR_DATABASE_URL"):
        typer.echo("Put SUPERVISOR_DATABASE_URL there too, or the daemon will use another database than this shell.")
    typer.echo("\nTo start it now and at every boot, and to keep it running after you log out:")
    typer.echo("  systemctl --user daemon-reload")
    typer.echo(f"  systemctl --user enable --now {service.UNIT}")
    if replaced:
        typer.echo(f"  systemctl --user restart {service.UNIT}")
    typer.echo("  loginctl enable-linger")
