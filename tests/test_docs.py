"""The docs name many files and link to each other. These tests keep both from going stale."""

import re
import subprocess

from support import ROOT

FILES = subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines()
PAGES = [ROOT / name for name in FILES if name.endswith(".md")]
SOURCE_FOLDERS = "boards|client|docs|emulation|gateway|host|node|stack|tests|tools"


def prose(page):
    """The text of a page without its blocks of code."""
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """The anchors that GitHub makes of a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    links = [
        (page, *link.partition("#")[::2])
        for page in PAGES
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))
    ]
    broken = []
    for page, path, anchor in links:
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert len(links) > 100 and broken == []


def test_every_source_path_in_the_docs_exists():
    pattern = rf"`((?:{SOURCE_FOLDERS})/[a-z0-9_./-]+)`"
    paths = {path for page in PAGES for path in re.findall(pattern, prose(page))}
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []


def test_every_page_that_the_code_points_to_exists():
    search = ["git", "grep", "-hIoE", r"docs/[a-z/-]+\.md"]
    paths = set(subprocess.check_output(search, cwd=ROOT, text=True).split())
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []
