"""What the dashboard's forms share."""

from agentwatch import errors
from agentwatch.provisioner import audit
from agentwatch.web.visit import Visit

# What an operator can mend in the form itself.
MISTAKES = (
    errors.Usage,
    errors.AlreadyRegistered,
    errors.PrivateAddress,
    errors.RateLimited,
    errors.UnknownCode,
    errors.WrongFingerprint,
)


def operator(visit: Visit) -> audit.Actor:
    return audit.operator(visit.now, f"dashboard, {visit.client}")
