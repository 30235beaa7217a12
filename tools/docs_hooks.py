"""Lets a page link to a file of the repository, such as `../examples/zigzag.py`, in the built site too."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
LINK = re.compile(r"\]\(\.\./([^)#]+)[^)]*\)")


def on_files(files, config):
    linked = {path for page in files.documentation_pages() for path in LINK.findall(page.content_string)}
    for path in sorted(path for path in linked if (ROOT / path).is_file()):
        files.append(File.generated(config, f"source/{path}.txt", abs_src_path=str(ROOT / path)))
    return files


def on_page_markdown(markdown, **_):
    return LINK.sub(r"](source/\1.txt)", markdown)
