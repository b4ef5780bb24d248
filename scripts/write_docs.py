"""`make docs`: rewrite the generated parts of docs/commands.md, docs/errors.md and docs/agents.md from the code."""

from pathlib import Path

from agentwatch.cli.core.spec import Need
from agentwatch.cli.core.table import SECTIONS
from agentwatch.errors import CATALOGUE
from agentwatch.setup.plans import SKILL

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- The rest is written by `make docs`. -->\n\n"
SKILL_MARK = "\n<!-- The skill ends here. `make docs` copies it from agentwatch/setup/SKILL.md. -->\n"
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


def agents(page: Path) -> str:
    skill = SKILL.read_text(encoding="utf-8").split("---\n\n", 1)[1]
    return skill + SKILL_MARK + page.read_text(encoding="utf-8").partition(SKILL_MARK)[2]


def pages() -> dict[Path, str]:
    generated = {DOCS / "commands.md": commands(), DOCS / "errors.md": errors()}
    return {
        path: path.read_text(encoding="utf-8").partition(MARK)[0] + MARK + "\n".join(lines)
        for path, lines in generated.items()
    } | {DOCS / "agents.md": agents(DOCS / "agents.md")}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
