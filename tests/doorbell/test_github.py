import pytest

from agentwatch.doorbell import github, kinds
from agentwatch.errors import Usage
from agentwatch.wire.encoding import to_json
from agentwatch.wire.fields import Fields
from agentwatch.wire.http.exchange import Wake

PATH = "/repos/Octo/my.app/actions/workflows/mail.yml/dispatches"


@pytest.mark.parametrize(
    "repo", ["Octo/my.app", " Octo/my.app/", "https://github.com/Octo/my.app", "git@github.com:Octo/my.app.git"]
)
@pytest.mark.parametrize("workflow", ["mail.yml", ".github/workflows/mail.yml"])
def test_a_repository_and_a_workflow_as_people_paste_them(repo, workflow):
    assert github.dispatch_url(github.API, repo, workflow) == "https://api.github.com" + PATH


def test_an_enterprise_server_and_a_whole_url():
    whole = github.dispatch_url("https://git.example.org/api/v3/", "Octo/my.app", "mail.yml")
    assert whole == "https://git.example.org/api/v3" + PATH
    assert kinds.guess(whole) == "github"
    assert github.dispatch_url(whole, None, None) == whole


@pytest.mark.parametrize(
    ("url", "repo", "workflow", "cause"),
    [
        (github.API, None, "mail.yml", "OWNER/REPO"),
        (github.API, "o/..", "mail.yml", "OWNER/REPO"),
        (github.API, "o/r?x=", "mail.yml", "OWNER/REPO"),
        (github.API, "https://git.example.org/o/r", "mail.yml", "OWNER/REPO"),
        (github.API, "o/r", "Answer mail", "workflow's file"),
        (github.API, "o/r", "../mail.yml", "workflow's file"),
        ("https://github.com/o/r", "o/r", "mail.yml", "not its API"),
        (github.API + PATH, "o/r", None, "names a workflow already"),
    ],
)
def test_what_names_no_workflow_is_refused(url, repo, workflow, cause):
    with pytest.raises(Usage) as refusal:
        github.dispatch_url(url, repo, workflow)
    assert cause in refusal.value.message


@pytest.mark.parametrize(
    ("status", "content", "state", "words"),
    [
        (200, b"", "ready", "200"),
        (204, b"", "ready", "204"),
        (307, b"", "failing", "moved"),
        (401, b"Bad credentials", "failing", "token"),
        (403, b"You have exceeded a secondary rate limit", "limited", "rate limit"),
        (403, b"Resource not accessible by personal access token", "failing", "write access"),
        (404, b"Not Found", "failing", "no such repository"),
        (422, b"Cannot trigger a 'workflow_dispatch' on a disabled workflow", "paused", "disabled"),
        (422, b'Unexpected inputs provided: ["ids"]', "failing", "declare the input ids"),
        (422, b"Required input 'ids' not provided", "failing", "no required input"),
        (422, b"No ref found for: main", "failing", "no such branch"),
        (422, b"Workflow does not have 'workflow_dispatch' trigger", "failing", "no workflow_dispatch"),
        (500, b"", "failing", "500"),
    ],
)
def test_what_an_answer_means_in_words_that_a_machine_takes(status, content, state, words):
    outcome = kinds.outcome("github", status, "", content, 0)
    assert outcome.state == state
    assert words in outcome.answer
    told = Wake("failing", f"{outcome.answer}; the next try is at 2030-01-01T00:00:00.000Z")
    assert Wake.from_json(Fields.parse(to_json(told.to_json()))) == told
