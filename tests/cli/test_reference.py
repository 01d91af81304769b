"""docs/reference.md, which the program writes."""

import re
import unittest

from cluster import ROOT, run


class Reference(unittest.TestCase):
    def setUp(self) -> None:
        self.page = run("reference").stdout

    def test_the_committed_page_is_up_to_date(self) -> None:
        self.assertEqual(
            (ROOT / "docs/reference.md").read_text("utf-8"),
            self.page,
            "\nWrite the page again: build/release/chainring reference > docs/reference.md",
        )

    def test_each_command_has_or_links_to_every_flag_of_its_help(self) -> None:
        commands, _, rest = self.page.partition("\n## Shared flags\n")
        shared = dict(re.findall(r"### (.*)\n((?:(?!#).*\n)*)", rest))
        universal = "".join(text for text in shared.values() if "For every command" in text)
        sections = re.findall(r"### (.*)\n((?:(?!#).*\n)*)", commands)
        self.assertIn("table create", dict(sections))
        for command, text in sections:
            with self.subTest(command):
                linked = "".join(shared[title] for title in re.findall(r"\[([^]]*)\]\(#", text))
                listed = re.findall(r"^- `(--[\w-]+)", text + linked + universal, re.MULTILINE)
                usage = run(*command.split(), "--help").stdout
                self.assertCountEqual(listed, re.findall(r"^  (--[\w-]+)", usage, re.MULTILINE))

    def test_shared_flags_stand_once(self) -> None:
        items = re.findall(r"^- `--.*", self.page, re.MULTILINE)
        self.assertEqual([item for item in items if items.count(item) > 1], [])
