"""Checks that each link in the manual leads to a file and a heading, and that the README lists
each page. It runs in the project's root."""

import re
import sys
from pathlib import Path

README = Path("README.md")
MANUAL = sorted(Path("docs").glob("*.md"))


def prose_of(page):
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text())


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def mistakes():
    for page in [README, Path("CHANGELOG.md"), *MANUAL]:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page)):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                yield f"{page} links to {link}"
    for page in MANUAL:
        if f"({page})" not in README.read_text():
            yield f"{README} does not list {page}"


sys.exit("\n".join(mistakes()) or None)
