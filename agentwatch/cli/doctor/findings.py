"""What checks find."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, ParamSpec

from agentwatch import file_errors, limits
from agentwatch.errors import AgentwatchError

P = ParamSpec("P")

OK = "ok"
WARNING = "warning"  # Mail works.
PROBLEM = "problem"
SKIPPED = "skipped"


class Finding(NamedTuple):
    state: str
    detail: str
    fix: str | None = None
    check: str = ""


class Report:
    def __init__(self) -> None:
        self._findings: list[Finding] = []

    def run(self, name: str, check: Callable[P, Iterable[Finding]], *args: P.args, **kwargs: P.kwargs) -> None:
        """Run one check. It yields all that is wrong, and last an `ok`, which counts only if nothing was wrong."""
        try:
            found = list(check(*args, **kwargs))
        except (AgentwatchError, OSError) as error:
            return self.add_error(name, file_errors.explain(error) if isinstance(error, OSError) else error)
        wrong = [finding for finding in found if finding.state != OK]
        return self._findings.extend(each._replace(check=name) for each in wrong[: limits.ROWS] or found)

    def add_error(self, name: str, error: AgentwatchError) -> None:
        self._findings = [each for each in self._findings if (each.check, each.state) != (name, OK)]
        self._findings.append(Finding(PROBLEM, error.message, error.hint, name))

    def in_order(self, names: Sequence[str]) -> list[Finding]:
        ran = [finding.check for finding in self._findings]
        skipped = [Finding(SKIPPED, "Another problem comes first.", check=name) for name in names if name not in ran]
        order = [*names, *ran]
        return sorted(self._findings + skipped, key=lambda finding: order.index(finding.check))
