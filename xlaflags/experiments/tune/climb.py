"""Proposes what to try next, and is told how it went. It runs and times nothing."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from xlaflags.experiments.tune import space
from xlaflags.experiments.tune.result import FAULTY, Attempt
from xlaflags.experiments.tune.space import Move
from xlaflags.options import DebugOptions

_NEAR_MISSES = 6


class Climb:
    """Each move is tried on top of the best so far, and is kept if it wins."""

    def __init__(
        self,
        moves: Sequence[Move],
        beneath: DebugOptions,
        passes_under: Callable[[DebugOptions], list[str]],
    ) -> None:
        self.kept: list[DebugOptions] = []
        self._beneath, self._stages = beneath, self._in_stages(moves, passes_under)
        self._pending: deque[Move] = deque()
        self._tried = {DebugOptions()}
        self._faulty: set[DebugOptions] = set()
        self._near_misses: dict[DebugOptions, float] = {}

    @property
    def best(self) -> DebugOptions:
        return space.combined(self.kept)

    def ask(self, most: int) -> list[Move]:
        """None are left when this is empty. Tell of each one before asking again."""
        moves: list[Move] = []
        while len(moves) < most:
            if not self._pending:
                if moves or (stage := next(self._stages, None)) is None:
                    break
                self._pending += stage
            elif self._is_new(move := self._pending.popleft()):
                self._tried.add(self.best | move.options)
                moves.append(move)
        return moves

    def tell(self, move: Move, attempt: Attempt) -> None:
        if attempt.outcome == "better":
            self.kept.append(move.options)
            self._near_misses.clear()
        elif attempt.outcome in (*FAULTY, "could not tell"):
            self._faulty.add(move.options)
        elif attempt.gain:
            self._near_misses[move.options] = attempt.gain

    def try_again(self, move: Move) -> None:
        """For one that beat a best which has since been replaced."""
        self._tried.discard(self.best | move.options)  # It may only set the same flag anew.
        self._pending.appendleft(move)

    def _is_new(self, move: Move) -> bool:
        if self.best | move.options in self._tried or move.options in self._faulty:
            return False
        return not space.is_idle(move.options, self._beneath | self.best)

    def _in_stages(
        self, moves: Sequence[Move], passes_under: Callable[[DebugOptions], list[str]]
    ) -> Iterator[Sequence[Move]]:
        """Every move once; again while the best changes; then pairs of near misses."""
        while True:
            before = self.best
            yield [move for move in moves if not move.is_long_shot]
            optional = (name for name in passes_under(self.best) if not space.is_needed(name))
            tidying_last = sorted(optional, key=space.only_tidies)
            yield [Move(space.without_passes([name], "tune")) for name in tidying_last]
            yield [move for move in moves if move.is_long_shot]
            if self.best == before:
                near = sorted(self._near_misses, key=lambda move: -self._near_misses[move])
                yield [Move(a | b) for a, b in itertools.combinations(near[:_NEAR_MISSES], 2)]
            if self.best == before:
                return
