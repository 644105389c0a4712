"""Tables as Markdown that also reads well in a terminal."""

import re

from nextpick_trainer.evaluation.tables import Table

MARKUP = re.compile(r"[\\`*\[\]<>|&~]")


def as_markdown(table: Table) -> str:
    header, *rows = ([_as_text(cell) for cell in row] for row in (table.header, *table.rows))
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = (
        f"| {' | '.join(map(str.ljust, row, widths))} |"
        for row in (header, ["-" * width for width in widths], *rows)
    )
    return "\n".join([table.title, "", *lines, ""])


def _as_text(cell: str) -> str:
    """Rows are named after the shop's own behaviors and attributes."""
    return MARKUP.sub(r"\\\g<0>", "".join(each if each.isprintable() else " " for each in cell))
