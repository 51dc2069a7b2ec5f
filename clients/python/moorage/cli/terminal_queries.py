"""Output without the queries that a terminal would answer, as if its user had typed the answers."""

import dataclasses
import re
from collections.abc import Iterable, Iterator

from moorage.execs import OutputChunk

_QUERY = re.compile(
    rb"""\x1b(?:
        \[[>=]?0?c | Z | \[>0?q                         # what terminal it is
      | \[\??[\d;]+n                                    # cursor position and status
      | \[\??\d+\$p | \[\?\d+m | \[\?u                  # modes and keyboard
      | \[(?:1[13-689]|2[01])(?:;\d+)*t | \[\?[\d;]+S   # window and graphics
      | \][\w;]*;\?(?:\x07|\x1b\\)                      # colours and clipboard
      | P[+$]q[^\x1b]*\x1b\\                            # capabilities and settings
    )""",
    re.VERBOSE,
)
_UNFINISHED = re.compile(rb"\x1b(?:\[[\d;?>=$]{0,64}|\][\w;?]{0,64}\x1b?|P(?:[+$][ -~]{0,256}\x1b?)?)?\Z")


def without_queries(chunks: Iterable[OutputChunk], end: float) -> Iterator[OutputChunk]:
    """Output from the offset `end` on passes unchanged."""
    held: OutputChunk | None = None
    for chunk in chunks:
        if held:
            chunk = dataclasses.replace(
                chunk, offset=chunk.offset - len(held.data), data=held.data + chunk.data
            )
            held = None
        if chunk.offset >= end:
            yield chunk
            continue
        count = int(min(end - chunk.offset, len(chunk.data)))
        old, new = chunk.data[:count], chunk.data[count:]
        if chunk.offset + count < end and (unfinished := _UNFINISHED.search(old)):
            old, held = old[: unfinished.start()], dataclasses.replace(chunk, data=unfinished[0])
        yield dataclasses.replace(chunk, data=_QUERY.sub(b"", old) + new)
    if held:
        yield held
