"""The `github` kind: a ring dispatches a GitHub Actions workflow, whose one input is the ids, or a queue's address."""

import re
from urllib.parse import urlsplit

from agentwatch.doorbell import ring
from agentwatch.doorbell.policy import FAILING, LIMITED, PAUSED, READY, State
from agentwatch.errors import Usage
from agentwatch.wire.encoding import to_json

API = "https://api.github.com"
DEFAULT_REF = "main"
HEADERS = {"accept": "application/vnd.github+json"}

_DISPATCH_PATH = re.compile(r".*/repos/[^/]+/[^/]+/actions/workflows/[^/]+/dispatches")
# Only github.com's own addresses are taken for a repository's name, or an Enterprise token would be sent there.
_REPO = re.compile(r"(?:(?:https://|git@)?github\.com[/:])?([\w-]+/(?!\.+/?$)[\w.-]+?)(?:\.git)?/?", re.ASCII)
_WORKFLOW = re.compile(r"(?:(?:\./)?\.github/workflows/)?([\w.-]+\.ya?ml|[0-9]+)", re.ASCII)
_REF = re.compile(r"[^\x00-\x20\x7f~^:?*\[\\]{1,255}")

# A status, words in the answer, and what they mean. The first that fits counts.
_ANSWERS: tuple[tuple[int, bytes, State, str], ...] = (
    (200, b"", READY, ""),
    (204, b"", READY, ""),
    (301, b"", FAILING, "the repository has moved"),
    (307, b"", FAILING, "the repository has moved"),
    (401, b"", FAILING, "wrong or expired token"),
    (403, b"rate limit", LIMITED, "rate limit"),
    (403, b"", FAILING, "the token needs write access to Actions"),
    (404, b"", FAILING, "no such repository or workflow, or the token cannot see it"),
    (422, b"disabled workflow", PAUSED, "the workflow is disabled"),
    (422, b"has been disabled", PAUSED, "Actions is disabled"),
    (422, b"unexpected inputs", FAILING, "the workflow must declare the input ids"),
    (422, b"required input", FAILING, "the workflow must have no required input"),
    (422, b"no ref found", FAILING, "no such branch or tag"),
    (422, b"workflow_dispatch", FAILING, "the workflow has no workflow_dispatch trigger"),
    (429, b"", LIMITED, "rate limit"),
)


def is_dispatch_url(url: str) -> bool:
    return bool(_DISPATCH_PATH.fullmatch(urlsplit(url).path))


def dispatch_url(url: str, repo: str | None, workflow: str | None) -> str:
    """The URL that starts a workflow. `url` is the API's, or else that whole URL already."""
    parts = urlsplit(url)
    if parts.hostname in ("github.com", "www.github.com"):
        raise Usage("The URL is GitHub's web site, and not its API.", "Leave it out, unless you use GitHub Enterprise.")
    if is_dispatch_url(url):
        if repo is None and workflow is None:
            return url
        raise Usage("The URL names a workflow already.", "Give either that URL, or a repository and a workflow.")
    if not (name := _REPO.fullmatch((repo or "").strip())):
        raise Usage(
            "A GitHub doorbell needs its repository, as OWNER/REPO.", "On the command line, give it with --repo."
        )
    if not (file := _WORKFLOW.fullmatch((workflow or "").strip())):
        raise Usage(
            "A GitHub doorbell needs the name of its workflow's file, such as mail.yml.",
            "On the command line, give it with --workflow.",
        )
    path = f"{parts.path.rstrip('/')}/repos/{name[1]}/actions/workflows/{file[1]}/dispatches"
    return parts._replace(path=path).geturl()


def typed_ref(typed: str | None) -> str:
    if not _REF.fullmatch(ref := DEFAULT_REF if typed is None else typed.strip()):
        raise Usage(f"{ref[:100]!r} is not a branch or a tag.", f"Give a name such as {DEFAULT_REF}.")
    return ref


def body(ref: str, ring_body: bytes) -> bytes:
    """Only the ids go, since anyone can read a public repository's runs."""
    _, ids = ring.parse(ring_body)
    return to_json({"ref": ref, "inputs": {"ids": " ".join(ids)}})


def reading(status: int, content: bytes) -> tuple[State, str]:
    known = ((state, meaning) for code, words, state, meaning in _ANSWERS if code == status and words in content)
    return next(known, (FAILING, ""))
