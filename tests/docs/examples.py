"""The fenced examples of the README and docs/.

A `yaml` block is either manifests, or a file that its first line names (`# values.yaml`). Commands
are in `sh` blocks. Output and fragments are `text`, or marked as in `yaml output`. A `console`
block is one `$ cclh` command and its actual output, in which a line of `...` replaces any lines.
"""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import markdown_it
import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


@dataclass(frozen=True)
class Block:
    location: str
    kind: str
    text: str


@dataclass(frozen=True)
class Command:
    location: str
    argv: list[str]


def list_blocks(*kinds: str) -> list[Block]:
    """Return the fenced blocks of `kinds` in document order, or all if `kinds` is empty."""
    blocks = [
        Block(
            f"{page.name}:{token.map[0] + 1}",
            _classify_block(token.info, token.content),
            token.content,
        )
        for page in PAGES
        for token in markdown_it.MarkdownIt().parse(page.read_text("utf-8"))
        if token.type == "fence"
    ]
    return [block for block in blocks if block.kind in kinds or not kinds]


def list_commands(*programs: str) -> list[Command]:
    """Return each simple shell command that starts with one of `programs`."""
    return [
        Command(block.location, argv)
        for block in list_blocks("sh")
        for line in block.text.replace("\\\n", " ").splitlines()
        for argv in _split_commands(line)
        if any(argv[: len(program.split())] == program.split() for program in programs)
    ]


def parametrize_examples(name: str, examples: list):
    """Return a pytest mark that parametrizes `name` over `examples`, with locations as ids."""
    return pytest.mark.parametrize(name, examples, ids=lambda example: example.location)


def _classify_block(info: str, text: str) -> str:
    if info != "yaml":
        return "text" if info.endswith(" output") else info
    if file_name_match := re.match(r"# (\S+\.yaml)", text):
        return file_name_match[1]
    return "manifests" if re.search(r"^apiVersion:", text, re.MULTILINE) else "yaml"


def _split_commands(line: str) -> list[list[str]]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    commands: list[list[str]] = [[]]
    for token in lexer:
        if not token.strip("();<>|&") and token:
            commands.append([])
        elif commands[-1] or not re.match(r"[A-Z_0-9]+=|sudo$", token):
            commands[-1].append(token.removeprefix(".venv/bin/"))
    return commands
