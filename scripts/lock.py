"""`make lock`: lock the dependencies of a release, choose the wheels to serve, and pin the result in the installer.

The versions are those of constraints.txt, so a release has what the tests ran with.
"""

import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from agentwatch.release import wheels
from agentwatch.wire.release.downloads import Download, sha256_of

ROOT = Path(__file__).parents[1]
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14", "3.15")
MACHINES = ("x86_64", "aarch64")


def resolve(python: str, *flags: str) -> str:
    command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--no-header", "--no-annotate"]
    command += ["--python-version", python, "--constraint", "constraints.txt", *flags, "pyproject.toml"]
    return subprocess.check_output(command, cwd=ROOT, text=True)


def lock(name: str, *flags: str, pythons: tuple[str, ...] = PYTHONS) -> bytes:
    locked = resolve(pythons[0], "--universal", "--generate-hashes", *flags)
    served: dict[Download, list[str]] = defaultdict(list)
    for python in pythons:
        pins = resolve(python, "--python-platform", "linux", *flags).split()
        for machine in MACHINES:
            platform = f"cpython-{python.replace('.', '')}-{machine}"
            with tempfile.TemporaryDirectory() as folder:
                wheels.download(pins, platform, Path(folder))
                for path in Path(folder).iterdir():
                    served[Download.of(path.name, path.read_bytes())].append(platform)
    if strays := [wheel.name for wheel in served if wheel.sha256 not in locked]:
        sys.exit(f"pip chose wheels that uv did not lock: {strays}")

    lines = [f"# wheel: {' '.join(map(str, (*wheel, *platforms)))}" for wheel, platforms in sorted(served.items())]
    text = "\n".join(["# Written by `make lock`.", *lines, locked]).encode()
    (ROOT / "releases" / name).write_bytes(text)
    return text


def main() -> None:
    lock("requirements-gateway.txt", "--extra", "gateway")
    text = lock("requirements.txt")
    # The SDK's packages are installed beside the machine's own, so they leave those out.
    own = re.findall(r"(?m)^([\w-]+)==", resolve(PYTHONS[-1], "--python-platform", "linux"))
    lock("requirements-mcp.txt", "--extra", "mcp", *(f"--no-emit-package={name}" for name in own), pythons=PYTHONS[1:])
    installer = ROOT / "install-agentwatch.sh"
    pin = f"REQUIREMENTS_SHA256={sha256_of(text)}"
    installer.write_text(re.sub(r"REQUIREMENTS_SHA256=\w*", pin, installer.read_text(), count=1))


if __name__ == "__main__":
    main()
