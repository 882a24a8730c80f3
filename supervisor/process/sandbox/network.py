"""The only ways out of the sandbox's own network: a proxy for the listed hosts, and the listed ports of this machine.

Each way is a Unix socket with a socat at either end. tinyproxy decides on the hosts, and resolves their names.
"""

import re
import secrets
import socket
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from shlex import quote
from urllib.parse import unquote, urlsplit

from supervisor.errors import SetupError
from supervisor.goal.sandbox import is_loopback

SOCKETS = Path("/run/supervisor/network")
PROXY_VARIABLES = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "NO_PROXY", "no_proxy")
REFUSAL = re.compile(r'Proxying refused on filtered domain "(.*)"')

_PROXY = ("127.0.0.77", 3128)  # an address that no server of a project's own would choose
_OWN_ADDRESSES = ("localhost", "127.0.0.1", "::1")
_SOCAT = "-t 600"  # how long an answer may take after its request has ended
_PATIENTLY = "retry=200,interval=0.02"  # the next link of the chain may still be starting


@dataclass(frozen=True)
class Network:
    outside: str = ""
    inside: str = ""
    """Shell lines that start the helpers on each side. They end with the command, as all its processes do."""
    env: Mapping[str, str] | None = None


def open_network(
    hosts: Sequence[str], folder: Path, log: Path, env: Mapping[str, str], *, socat: str, tinyproxy: str, setpriv: str
) -> Network:
    """Write the proxy's settings in `folder`, whose `sockets` are to be mounted at `SOCKETS`."""
    ports = {int(port): name for name, _, port in (host.rpartition(":") for host in hosts) if is_loopback(name)}
    names = [host for host in hosts if not is_loopback(host.rpartition(":")[0])]
    address, port = _free_address()
    (folder / "hosts").write_text("".join(f"{name}\n" for name in names))
    settings = list(_settings(env if names else {}))
    (folder / "proxy.conf").write_text("\n".join([f"Listen {address}", f"Port {port}", *settings]) + "\n")

    ways = [(_PROXY, f"{address}:{port},{_PATIENTLY}")]
    ways += [((name.replace("localhost", "127.0.0.1"), port), f"{name}:{port}") for port, name in ports.items()]
    mortal = f"{quote(setpriv)} --pdeathsig KILL"  # they end with bubblewrap, even if their keeper has been killed
    outside = [
        f"cd {quote(str(folder))}",
        f"{mortal} {quote(tinyproxy)} -d -c proxy.conf </dev/null >>{quote(str(log))} 2>&1 &",
    ]
    # A proxy that is not there would look like a provider that is down. Waiting for it once is enough to tell.
    proven = log.with_name(f"proxy-{zlib.crc32(ascii(settings).encode())}.started")
    if names and not proven.exists():
        outside.append(_UNTIL_UP.format(socat=quote(socat), address=f"{address}:{port}", log=quote(str(log))))
        outside.append(f": >{quote(str(proven))}")
    inside = []
    for index, ((host, port), target) in enumerate(ways):
        relay = f"{mortal} {quote(socat)} {_SOCAT}"
        outside.append(f"{relay} UNIX-LISTEN:sockets/{index},fork,backlog=128 TCP:{target} >/dev/null 2>&1 &")
        listen = f"TCP4-LISTEN:{port},bind={host},fork,backlog=128 UNIX-CONNECT:{SOCKETS}/{index},{_PATIENTLY}"
        inside.append(f"({quote(socat)} -d -d {_SOCAT} {listen} 2>&1 3>&- &) | listening {port} || exit")

    # A server that a command starts is reached directly, unless the goal asks for all of this machine's.
    direct = ",".join({*ports.values(), *(() if {*names} & {*_OWN_ADDRESSES} else _OWN_ADDRESSES)})
    url = "http://{}:{}".format(*_PROXY)
    variables = {name: direct if name.upper() == "NO_PROXY" else url for name in PROXY_VARIABLES}
    return Network("\n".join(outside), "\n".join([_LISTENING, *inside]), variables | {"NODE_USE_ENV_PROXY": "1"})


_UNTIL_UP = """until {socat} -u /dev/null TCP:{address} 2>/dev/null; do
    kill -0 $! 2>/dev/null || {{ echo "tinyproxy has ended:"; tail -n 3 {log}; exit 1; }} >&2
done"""
_LISTENING = """listening() {
    while read -r said; do case $said in *" listening on "*) return; esac; last=$said; done
    echo "cannot listen on port $1: $last" >&2; return 1
}"""


def _free_address() -> tuple[str, int]:
    """tinyproxy cannot be handed a socket. On an address of its own, nothing takes the port before it starts."""
    address = f"127.{1 + secrets.randbelow(254)}.{secrets.randbelow(256)}.{1 + secrets.randbelow(254)}"
    with socket.socket() as trial:
        trial.bind((address, 0))
        return address, trial.getsockname()[1]


def _settings(env: Mapping[str, str]) -> Iterator[str]:
    yield from ("Timeout 86400", "MaxClients 500", "LogLevel Notice")
    yield from ('Filter "hosts"', "FilterType fnmatch", "FilterDefaultDeny Yes", "DisableViaHeader Yes")
    if variable := next((name for name in PROXY_VARIABLES[:4] if env.get(name)), None):
        yield _upstream(variable, env[variable])
        for name in (*re.findall(r"[\w.-]+(?:/\d+)?", env.get("NO_PROXY") or env.get("no_proxy", "")), "localhost"):
            yield from (f'Upstream none "{form}"' for form in {name, name if "/" in name else f".{name.lstrip('.')}"})


def _upstream(variable: str, address: str) -> str:
    """The user's own proxy. No error quotes it, as it may hold a password."""
    cannot = f"The sandbox cannot start: its proxy, tinyproxy, cannot pass requests on to the one in ${variable}"
    try:
        url = urlsplit(address if "://" in address else f"http://{address}")
        place = f"{url.hostname}:{url.port or 80}"
    except ValueError:
        raise SetupError(f"{cannot}, which is no address. Write http://HOST:PORT.") from None
    user, password = unquote(url.username or ""), unquote(url.password or "")
    if ":" in user or "@" in password or not (user + password).isprintable():
        raise SetupError(
            f"{cannot}. It takes no `@` in a password, no `:` in a user's name, and no control character. "
            "Use another login, or give the sandbox `network: all`, which needs no proxy of ours."
        )
    login = f"{user}:{password}@" if user else ""
    return f"Upstream {'socks5' if url.scheme.startswith('socks') else 'http'} {login}{place}"
