"""`make demo`: a provisioner, two machines, a doorbell and a fleet in a throwaway folder, run through the real CLI."""

import json
import queue
import re
import shlex
import subprocess
import sys
import tempfile
import threading
import urllib.request
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

PROGRAM = Path(sys.executable).with_name("agentwatch")
WHEELS = Path(sys.prefix) / "wheels"  # The Makefile fetched them.
PATH = f"{PROGRAM.parent}:/usr/bin:/bin"  # For the installer to find a Python.
PATIENCE = 120  # Seconds.
VMS = 2


class Shell:
    """A shell on one machine. It has its own home, so the demo cannot reach a real machine or agent."""

    def __init__(self, label: str, program: Path, **variables: str) -> None:
        self.label, self.program, self.variables = label, program, variables

    def start(self, *command: str) -> "subprocess.Popen[str]":
        print(f"\n{self.label}$ {shlex.join(command)}")
        words = [self.program if command[0] == "agentwatch" else command[0], *command[1:]]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(
            words, env=self.variables | {"PATH": PATH}, cwd=self.variables["HOME"], text=True, **streams
        )

    def sh(self, *command: str) -> str:
        output = output_of(self.start(*command))
        print(output, end="")
        return output

    def run(self, *words: str) -> str:
        return self.sh("agentwatch", *words)

    def prefix(self) -> str:
        return shlex.join(("env", *(f"{name}={value}" for name, value in self.variables.items()), str(self.program)))


def output_of(process: "subprocess.Popen[str]") -> str:
    output, _ = process.communicate(timeout=PATIENCE)
    if process.returncode:
        sys.exit(f"{output}The demo stopped: that command exited {process.returncode}.")
    return output


def doorbell(rings: "queue.Queue[str]") -> str:
    """Start a stand-in for a platform's webhook trigger, and return its URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            rings.put(self.rfile.read(int(self.headers["content-length"])).decode())
            self.send_response(204)
            self.end_headers()

        def log_message(self, format: str, *args: object) -> None:
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/ring"


def found(pattern: str, output: str) -> str:
    match = re.search(pattern, output)
    if match is None:
        sys.exit(f"The demo stopped: it expected {pattern!r} in: {output}")
    return match[1]


def step(title: str) -> None:
    print(f"\n\n# {title}")


def set_up(operator: Shell, url: str, home: Path, agent: str) -> Shell:
    name = home.name
    shell = Shell(name, home / ".local/bin/agentwatch", HOME=str(home), CURSOR_CONVERSATION_ID=f"demo-chat-{agent}")
    home.mkdir()
    print(f"\n{name} downloads {url}/stable as install-agentwatch.sh")
    request = urllib.request.Request(f"{url}/stable", headers={"User-Agent": "agentwatch/demo"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as installer:
        (home / "install-agentwatch.sh").write_bytes(installer.read())
    shell.sh("bash", "install-agentwatch.sh", "--mailbox")
    operator.run("provisioner", "reserve", name)
    waiting = shell.run("register", "--name", name, "--no-wait")
    code, fingerprint = found(r"code: (\S+)", waiting), found(r"fingerprint: (\S+)", waiting)
    operator.run("provisioner", "approve", code, "--fingerprint", fingerprint)
    shell.run("register", "--name", name)
    shell.run("agent", "register", "--name", agent)
    return shell


def fleet(folder: Path, operator: Shell, alpha: Shell) -> None:
    step("A fleet: a team, and a queue whose doorbell starts up to two VMs")
    rings: queue.Queue[str] = queue.Queue()
    operator.run("provisioner", "team", "allow", "crew", "--owner", "alpha")
    alpha.run("team", "create", "crew")
    alpha.run("team", "token", "crew", "--can", "take", "--out", "worker.token")
    alpha.run("queue", "create", "crew/shout")
    operator.run("provisioner", "doorbell", "set", "crew/shout", "--url", doorbell(rings), "--runs", str(VMS))

    step("Add a batch. Each ring starts a VM, which is an empty home with the token")
    (folder / "alpha/jobs.txt").write_text("build\ntest\nsign\nship\n")
    alpha.run("job", "add", "crew/shout", "--each", "jobs.txt", "--batch", "first")
    workers, token = [], str(folder / "alpha/worker.token")
    for number in range(1, VMS + 1):
        print(f"\nThe doorbell rings: {(ring := rings.get(timeout=PATIENCE))}")
        (home := folder / f"vm{number}").mkdir()
        vm = Shell(home.name, PROGRAM, HOME=str(home), AGENTWATCH_TEAM_TOKEN_FILE=token)
        work = ("job", "run", json.loads(ring)["queue"], "--idle", "0", "--", "tr", "a-z", "A-Z")
        workers.append(vm.start("agentwatch", *work))
    alpha.run("job", "wait", "--batch", "first")
    for worker in workers:
        output_of(worker)


def play(folder: Path, operator: Shell, url: str) -> None:
    operator.run("provisioner", "init", "--url", url, "--wheels", str(WHEELS))

    step("Install and register two machines, with one agent each")
    alpha = set_up(operator, url, folder / "alpha", "sol")
    beta = set_up(operator, url, folder / "beta", "manager")

    step("Link them, and give beta/manager a doorbell")
    beta.run(*found(r"agentwatch (link accept .*)", alpha.run("link", "offer", "beta")).split())
    rings: queue.Queue[str] = queue.Queue()
    operator.run("provisioner", "doorbell", "set", "beta/manager", "--url", doorbell(rings))

    step("The loop: send, ring, read, reply")
    question = ("--text", "Is the release branch green?", "--expect-reply")
    sent = found(r"^(\w+)", alpha.run("mail", "send", "beta/manager", *question))
    ring = rings.get(timeout=PATIENCE)
    print(f"\nThe doorbell rings: {ring}")
    woken = Shell("beta, in a run that names no agent", beta.program, HOME=beta.variables["HOME"])
    for id in json.loads(ring)["ids"]:
        reply = shlex.split(found(r"reply: (.*)", woken.run("mail", "get", id)))[1:]
        woken.run(*("Yes. Go ahead and tag it." if word == "TEXT" else word for word in reply))
    alpha.run("mail", "status", sent)
    found(r"(Go ahead)", alpha.run("mail", "get"))

    fleet(folder, operator, alpha)

    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        return
    step("Carry on in another terminal. Rings show up here, and Ctrl-C removes everything.")
    for name, shell in (("alpha", alpha), ("beta", beta), ("operator", operator)):
        print(f'{name}() {{ {shell.prefix()} "$@"; }}')
    print("alpha mail send beta/manager --text 'One more thing'\nbeta mail get")
    while True:
        print(f"\nThe doorbell rings: {rings.get()}")


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="agentwatch-demo-") as temporary, suppress(KeyboardInterrupt):
        folder = Path(temporary)
        operator = Shell("operator", PROGRAM, HOME=temporary, AGENTWATCH_PROVISIONER_DATA=str(folder / "provisioner"))
        step("Start a provisioner")
        with operator.start("agentwatch", "provisioner", "serve", "--listen", "127.0.0.1:0") as provisioner:
            try:
                assert provisioner.stdout is not None
                print(started := provisioner.stdout.readline(), end="")
                threading.Thread(target=provisioner.stdout.read, daemon=True).start()  # Its log must not fill the pipe.
                play(folder, operator, found(r"(http://[\d.:]+)", started))
            finally:
                provisioner.terminate()


if __name__ == "__main__":
    main()
