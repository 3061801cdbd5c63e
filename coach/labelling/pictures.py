"""A PRM's worst mistakes, as one picture."""

import math
import os
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps
from PIL.PngImagePlugin import PngInfo

from coach.labelling.checking import Mistake
from rollout.errors import InputError
from rollout.io.files import replacing
from rollout.marks import describe_action, mark_action

COLUMNS, MARGIN = 4, 12
SCREEN, CAPTION = (300, 560), 170  # pixels
MARK = ("Software", "coach.check_prm")  # in the PNG, to show that it may be drawn again


def check_place(path: Path) -> None:
    if path.suffix.lower() != ".png":
        raise InputError(f"--mistakes {path}: is one picture. Give a name that ends in .png.")
    with suppress(OSError, Image.DecompressionBombError), Image.open(path, formats=["PNG"]) as earlier:
        if earlier.info.get(MARK[0]) == MARK[1]:
            return
    if os.path.lexists(path):
        raise InputError(f"--mistakes {path}: already exists, and this command did not draw it. Choose another name.")


def draw_mistakes(mistakes: Sequence[Mistake], path: Path) -> None:
    width, height = SCREEN[0] + 2 * MARGIN, SCREEN[1] + CAPTION
    sheet = Image.new(
        "RGB", (width * min(COLUMNS, len(mistakes)), height * math.ceil(len(mistakes) / COLUMNS)), "white"
    )
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    for index, mistake in enumerate(mistakes):
        left, top = index % COLUMNS * width + MARGIN, index // COLUMNS * height + MARGIN
        marked = ImageOps.contain(mark_action(mistake.state.screenshot, mistake.label.candidate.action), SCREEN)
        sheet.paste(ImageOps.expand(marked, 1, "grey"), (left, top))
        pen.multiline_text((left, top + marked.height + 6), _caption(mistake), "black", font)
    (notes := PngInfo()).add_text(*MARK)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            sheet.save(partial, "PNG", pnginfo=notes)
    except OSError as error:
        raise InputError(f"--mistakes {path}: cannot be written: {error.strerror}. Choose another file.") from error


def _caption(mistake: Mistake) -> str:
    state, label = mistake.state, mistake.label
    parts = (
        (f"Reward {mistake.reward:.2f}, label {label.value:g}", 1),
        (describe_action(label.candidate.action, state.screen.size), 2),
        (f"Task: {state.instruction}", 4),
        (f"Step {len(state.history) + 1} of {mistake.episode}", 1),
    )
    return "\n".join(textwrap.fill(text[:1000], 40, max_lines=lines, placeholder="...") for text, lines in parts)
