"""Every relative link in a tracked Markdown file leads to a tracked file, and to a real heading."""

import posixpath
import re
import subprocess
from collections import Counter
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page, flags=re.M | re.S)


def links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    return re.findall(r"\]\(([^)\s]+)", text) + re.findall(r"^\[[^]]+\]: +(\S+)", text, re.M)


def anchors(page):
    """The anchors that GitHub gives to the page's headings."""
    seen = Counter()
    for heading in re.findall(r"^#+ +(.*?) *$", prose(page), re.M):
        text = re.sub(r"\]\([^)]*\)", "", heading).lower()
        anchor = re.sub(r"[^\w\- ]", "", text).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def broken_links(pages, files):
    paths = {*files, *(str(folder) for file in files for folder in PurePosixPath(file).parents)}
    for name, page in pages.items():
        for link in links(page):
            url = urlsplit(link)
            if url.scheme:
                continue
            relative = posixpath.join(posixpath.dirname(name), unquote(url.path))
            target = posixpath.normpath(relative) if url.path else name
            if target not in paths:
                yield f"{name}: no file for {link}"
            elif url.fragment and target in pages and url.fragment not in anchors(pages[target]):
                yield f"{name}: no heading for {link}"


def test_every_link_and_anchor_resolves(root):
    listing = subprocess.check_output(["git", "ls-files", "-z"], cwd=root, text=True)
    files = listing.rstrip("\0").split("\0")
    pages = {file: (root / file).read_text() for file in files if file.endswith(".md")}
    assert links(pages["README.md"])

    broken = list(broken_links(pages, files))
    assert not broken, "\n".join(broken)


def test_a_broken_link_is_found():
    pages = {
        "a.md": "[ok](docs/b.md#semel-serve) [ok](docs) [bad](c.md) [bad](docs/b.md#comment)",
        "docs/b.md": "# `semel serve`\n```sh\n# comment\n```\n[ok](../a.md) [bad](#gone)",
    }
    assert list(broken_links(pages, list(pages))) == [
        "a.md: no file for c.md",
        "a.md: no heading for docs/b.md#comment",
        "docs/b.md: no heading for #gone",
    ]
