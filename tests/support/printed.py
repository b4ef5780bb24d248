"""Following the commands that agentwatch prints, as an agent does."""

import re
import shlex


def line_of(label, output):
    """What follows the label, on one of agentwatch's own lines."""
    (line,) = re.findall(rf"(?m)^{label}[^:\n]*?(?: \(.*?\))?: (.*)", output)
    return line


def follow(shell, line, text=None, *more, **env):
    """Run the line in the test's process, with `text` in place of TEXT."""
    words = shlex.split(line)
    if "=" in words[0]:
        env.update([words.pop(0).split("=")])
    return shell.run(*(text if word == "TEXT" else word for word in words[1:]), *more, **env)
