"""Tables for the terminal."""

from collections.abc import Sequence
from io import StringIO
from typing import Literal

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text


def table(rows: Sequence[Sequence[str]], justify: Literal["left", "right"] = "right", indent: str = "  ") -> list[str]:
    """Its lines, never wrapped. The first column holds names, and is justified to the left."""
    grid = Table.grid(Column(), *(Column(justify=justify) for _ in rows[0][1:]), padding=(0, 2))
    for row in rows:
        grid.add_row(*map(Text, row))  # or brackets in a name would be read as markup
    Console(file=(text := StringIO()), width=2**20, color_system=None, force_jupyter=False).print(grid)
    return [f"{indent}{line}".rstrip() for line in text.getvalue().splitlines()]
