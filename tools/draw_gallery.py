"""Runs the examples, and keeps small copies of the figures that the manual shows: python tools/draw_gallery.py"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
LARGEST = (1100, 1100)


def main() -> None:
    pages = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    shown = set(re.findall(r"\(images/(\w+)\.webp\)", pages))
    with tempfile.TemporaryDirectory() as folder:
        for example in [Path(name).resolve() for name in sys.argv[1:]] or sorted(ROOT.glob("examples/*.py")):
            subprocess.run([sys.executable, example], cwd=folder, env=os.environ | {"MPLBACKEND": "Agg"}, check=True)
        for figure in Path(folder).glob("*.png"):
            if figure.stem in shown:
                image = Image.open(figure).convert("RGB")
                image.thumbnail(LARGEST, Image.Resampling.LANCZOS)
                image.save(ROOT / "docs" / "images" / f"{figure.stem}.webp", quality=70, method=6)


if __name__ == "__main__":
    main()
