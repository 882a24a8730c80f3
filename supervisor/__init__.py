"""Give an agent a goal and a check, and walk away."""

TYPE_CHECKING = False  # each keeper imports this package, and `typing` would slow its start
if TYPE_CHECKING:
    from supervisor.api import Supervisor
    from supervisor.errors import SupervisorError
    from supervisor.goal.model import Goal
    from supervisor.ledger.breaker import BreakerConfig, check_circuit_breaker
    from supervisor.ledger.briefing import build_context_injection
    from supervisor.ledger.guard import LoopGuard
    from supervisor.ledger.model import Ledger
    from supervisor.ledger.summary import prune_ledger, summarize_attempts

__all__ = [
    "BreakerConfig",
    "Goal",
    "Ledger",
    "LoopGuard",
    "Supervisor",
    "SupervisorError",
    "build_context_injection",
    "check_circuit_breaker",
    "prune_ledger",
    "summarize_attempts",
]

# Every command imports this package, so each name is loaded only when it is asked for.
_MODULES = {
    "BreakerConfig": "ledger.breaker",
    "Goal": "goal.model",
    "Ledger": "ledger.model",
    "LoopGuard": "ledger.guard",
    "Supervisor": "api",
    "SupervisorError": "errors",
    "build_context_injection": "ledger.briefing",
    "check_circuit_breaker": "ledger.breaker",
    "prune_ledger": "ledger.summary",
    "summarize_attempts": "ledger.summary",
}

if not TYPE_CHECKING:  # a type checker that saw this would accept any name

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(f"supervisor.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
