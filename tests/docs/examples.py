"""Running the examples of a page as a reader would.

A `python` block is run, or with `file=PATH` or `append=PATH` written. Each line of a `sh` block is
run. Each line of a `text` block must occur in what the block before it printed.
"""

import os
import re
import shlex
import subprocess
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def follow(page, folder, programs, environment=None, section=None):
    """`programs` maps a command's first word to what runs it: a list of words, or a function.

    With `section`, only the examples under that heading are run.
    """
    environment = {**os.environ, **(environment or {})}

    def run(program, *arguments):
        if callable(programs[program]):
            return programs[program](folder, *arguments)
        command = [*programs[program], *arguments]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{program} {arguments}:\n{done.stdout}{done.stderr}"
        return done.stdout

    content = (DOCS / page).read_text("utf-8")
    if section:
        content = content.split(f"\n## {section}\n")[1].split("\n## ")[0]
    blocks = re.findall(r"^```(\w+) ?(.*)\n((?:.*\n)*?)```", content, re.M)
    assert blocks
    printed = ""
    for language, target, text in blocks:
        if language == "text":
            assert all(line in printed for line in text.splitlines()), f"{text} is not in {printed}"
        elif target:
            action, name = target.split("=")
            with open(folder / name, {"file": "w", "append": "a"}[action]) as file:
                file.write(text)
        elif language == "python":
            printed = run("python", "-c", text)
        else:
            printed = ""
            for words in filter(None, (shlex.split(s, comments=True) for s in text.splitlines())):
                if words[0] == "cd":
                    folder /= words[1]
                else:
                    printed += run(*words)
