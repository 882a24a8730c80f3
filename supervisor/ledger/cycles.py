"""Noticing that a sequence of states goes round, in constant space."""

from dataclasses import dataclass

LONGEST_CYCLE = 8


@dataclass(frozen=True)
class State:
    key: str
    label: str = ""


@dataclass(frozen=True)
class Trail:
    """The latest states. Staying in one is not a move."""

    states: tuple[State, ...] = ()
    echoes: tuple[int, ...] = ()
    """At index n: for how many moves in a row the state has been the one n + 1 moves before."""

    def to(self, state: State) -> "Trail":
        if self.states and self.states[-1].key == state.key:
            return self
        echoes = tuple(
            echo + 1 if earlier.key == state.key else 0
            for earlier, echo in zip(reversed(self.states), (*self.echoes, 0), strict=False)
        )
        return Trail((*self.states, state)[-LONGEST_CYCLE:], echoes)

    def cycle(self, rounds: int, short_by: int = 0) -> tuple[State, ...]:
        """The states of the shortest cycle that has been gone round `rounds` times, less `short_by` moves."""
        for length, echo in enumerate(self.echoes, 1):
            if echo and echo + length >= rounds * length - short_by:
                return self.states[-length:]
        return ()
