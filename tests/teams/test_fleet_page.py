"""docs/fleet.md, run as it is written: with the real installer, and a stand-in for GitHub that has only empty homes."""

import re
import shlex
import textwrap
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.support.releases import WHEELS
from tests.support.servers import Answer, Server
from tests.support.shell import PATIENCE, PROGRAM, REPOSITORY, Shell, finish, need, until

PAGE = (REPOSITORY / "docs/fleet.md").read_text(encoding="utf-8")
COMMANDS = re.findall(r"(?m)^    (\w+)\$ +(.*)", PAGE)
(WORKFLOW,) = re.findall(r"(?s)```yaml\n(.*?)```", PAGE)
(WORKFLOW_FILE,) = re.findall(r"`\.github/workflows/(.*?)`", PAGE)
(RESULTS,) = re.findall(r"(?s)```text\n(.*?)```", PAGE)
INSTALLS = 4 * PATIENCE  # Several at once.


class GitHub(Server):
    """It has the page's workflow. Each run gets a home of its own, and no secret but those that `gh` has stored."""

    def __init__(self, folder, new_shell):
        super().__init__()
        self.installer_line, self.runs, self._new_shell = None, [], new_shell
        self.programs, self._secrets = folder / "programs", folder / "secrets"
        for each in (self.programs, self._secrets):
            each.mkdir()
        (self.programs / "gh").write_text(f'#!/bin/sh\n[ "$1 $2" = "secret set" ] && cat > "{self._secrets}/$3"\n')
        (self.programs / "gh").chmod(0o700)

    def answer(self, request):
        if request.path != f"/repos/OWNER/REPO/actions/workflows/{WORKFLOW_FILE}/dispatches":
            return Answer(404)
        inputs = request.json["inputs"]
        if list(inputs) != re.findall(r"inputs:\n +(\w+):", WORKFLOW):
            return Answer(422, b"Unexpected inputs provided")
        if inputs[re.search(r"if: inputs\.(\w+) != ''", WORKFLOW)[1]]:
            self._start_a_run()
        return Answer(204)

    def _start_a_run(self):
        named = re.findall(r"(\w+): \$\{\{ secrets\.(\w+) \}\}", WORKFLOW)
        variables = {variable: (self._secrets / secret).read_text() for variable, secret in named}
        step = textwrap.dedent(WORKFLOW.partition("run: |\n")[2]).replace("INSTALLER_LINE", self.installer_line)
        self.runs.append(self._new_shell(f"vm{len(self.runs)}").launch(["bash", "-ec", step], **variables))


@pytest.fixture
def new_shell(tmp_path):
    with ExitStack() as ending:

        def new(name, *programs):
            (home := tmp_path / name).mkdir()
            pythons = Path(PROGRAM).with_name("python").resolve().parent
            path = ":".join(map(str, (home / ".local/bin", *programs, pythons, "/usr/bin", "/bin")))
            return ending.enter_context(closing(Shell(home, PATH=path, TMPDIR=str(tmp_path))))

        yield new


def without_ids(output):
    return re.sub(r"\b[0-9a-z]{20}\b|(?<=crew-)[0-9a-z]{16}", "ID", output)


def test_the_page_leads_from_an_empty_server_to_results_from_new_vms(tmp_path, new_shell):
    for program in ("curl", "sha256sum", "factor"):
        need(program)
    (tmp_path / "github.token").write_text("github_pat_stand_in")
    with GitHub(tmp_path, new_shell) as github:
        shells = {"server": new_shell("server", Path(PROGRAM).parent), "alpha": new_shell("alpha", github.programs)}

        def start(host, line):
            """All in one folder, which stands for copying a file from one host to another."""
            return shells[host].launch(["bash", "-ec", f"cd {shlex.quote(str(tmp_path))}; {line}"])

        # The system picks the port, so the provisioner starts before `init`, which needs its address.
        (serve,) = (line for _, line in COMMANDS if line.endswith("provisioner serve"))
        url = re.search(
            r"http://[\d.:]+", start("server", f"exec {serve} --listen 127.0.0.1:0").stdout.readline().decode()
        )[0]
        local = {"provisioner init": f" --wheels {shlex.quote(str(WHEELS))}", "doorbell set": f" --url {github.url}"}
        outputs = {}
        for host, written in (command for command in COMMANDS if command[1] != serve):
            line = written.replace("https://mail.example.org", url) + "".join(
                flags for words, flags in local.items() if words in written
            )
            if "job add" in line:
                assert (len(github.requests), github.runs) == (1, []), "only the test ring has come"
            result = finish(
                start(host, line.replace("INSTALLER_LINE", github.installer_line or "false")), None, INSTALLS
            )
            assert result.status == 0, (written, result)
            outputs[written] = result.out
            if "provisioner init" in line:
                (github.installer_line,) = re.findall(r"f=\$\(mktemp\).*", result.out)

        (results,) = (output for line, output in outputs.items() if "job wait" in line)
        assert without_ids(results) == without_ids(RESULTS)
        until(lambda: len(github.runs) >= 3)
        ends = [finish(run, None, INSTALLS) for run in github.runs]
    assert [end.status for end in ends] == [0, 0, 0], ends
    assert sum(int(re.search(r"end · (\d+) done", end.out)[1]) for end in ends) == 3
