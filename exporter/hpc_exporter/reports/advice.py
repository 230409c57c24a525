"""Lays out advice, as `efficiency` and `waste` show it."""

from collections.abc import Iterator

from hpc_collectors.records import Edit
from hpc_exporter.render.layout import Block, Paragraph


def advice_blocks(advice: str, edit: Edit | None, indent: str) -> Iterator[Block]:
    """A line for the script stands alone and whole, to be copied."""
    line = edit.add if edit and advice.endswith(edit.add) else ""
    yield Paragraph(advice.removesuffix(line).rstrip(), indent=indent)
    if line:
        yield f"{indent}  {line}"
