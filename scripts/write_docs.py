"""`make docs`: rewrite the generated ends of docs/commands.md and docs/errors.md from the code."""

from pathlib import Path

from agentwatch.cli.core.spec import Need
from agentwatch.cli.core.table import SECTIONS
from agentwatch.errors import CATALOGUE

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- The rest is written by `make docs`. -->\n\n"
NEEDS = {Need.AGENT: "Needs an agent.", Need.MAILBOX: "Mailbox machines only.", Need.GATEWAY: "Tunnel machines only."}


def commands() -> list[str]:
    lines = []
    for title, section in SECTIONS.items():
        lines += [f"## {title}", ""]
        for command in section:
            needs = "".join(f" {words}" for need, words in NEEDS.items() if need in command.needs)
            lines += [f"### {command.name}", "", f"    {command.usage}", "", command.summary + needs, ""]
            own = [arg for arg in command.args if not arg.name.startswith("[--data")]  # The page explains these once.
            lines += [f"- `{arg.bare}`: {arg.explained}" for arg in own]
            lines += [f"- JSON: `{command.json}`", ""]
    return lines


def errors() -> list[str]:
    rows = [f"| `{code}` | {kind.status} | {kind.__doc__} | {kind.hint} |" for code, kind in CATALOGUE.items()]
    return ["| Code | Exit | Meaning | Usual next step |", "|---|---|---|---|", *rows, ""]


def pages() -> dict[Path, str]:
    generated = {DOCS / "commands.md": commands(), DOCS / "errors.md": errors()}
    return {
        path: path.read_text(encoding="utf-8").partition(MARK)[0] + MARK + "\n".join(lines)
        for path, lines in generated.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
