"""The links between the manual's pages, and the pages that the sources name."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
SOURCE_SUFFIXES = {".cc", ".h", ".proto", ".py", ".toml", ".txt", ".yml"}


def prose_of(page: Path) -> str:
    """The page without its code blocks, in which a comment would look like a heading."""
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors_of(page: Path) -> set[str]:
    """The anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.+)$", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links_of(page: Path) -> list[str]:
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose_of(page)) if "://" not in link]


class Manual(unittest.TestCase):
    def test_every_relative_link_reaches_its_file_and_heading(self) -> None:
        broken = []
        for page in PAGES:
            for link in relative_links_of(page):
                path, _, anchor = link.partition("#")
                target = page.parent / path if path else page
                if not target.exists() or (anchor and anchor not in anchors_of(target)):
                    broken.append(f"{page.name}: {link}")
        self.assertEqual(broken, [])

    def test_the_readme_links_to_every_page(self) -> None:
        pages = {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")}
        self.assertEqual(pages - set(relative_links_of(ROOT / "README.md")), set())

    def test_every_page_that_a_source_names_exists(self) -> None:
        folders = {path.parent for path in ROOT.glob("*/CMakeLists.txt")}
        missing = [
            f"{source.relative_to(ROOT)}: {page}"
            for folder in sorted(folders)
            for source in folder.rglob("*")
            if source.suffix in SOURCE_SUFFIXES
            for page in re.findall(r"docs/[\w-]+\.md", source.read_text("utf-8", "replace"))
            if not (ROOT / page).exists()
        ]
        self.assertEqual(missing, [])
