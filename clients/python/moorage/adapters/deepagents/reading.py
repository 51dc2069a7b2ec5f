"""A page of a workspace's file, within the limits of deepagents' other sandboxes."""

import base64
import codecs
import contextlib
import io
import itertools
from collections.abc import Iterable, Iterator

from deepagents.backends.protocol import FileData, ReadResult
from deepagents.backends.sandbox import MAX_BINARY_BYTES, MAX_OUTPUT_BYTES, TRUNCATION_MSG
from deepagents.backends.utils import _get_backend_read_file_type, normalize_read_bounds

from moorage.sync.workspace import Workspace

_HEAD_BYTES = 8192
_PAGE_BYTES = MAX_OUTPUT_BYTES - len(TRUNCATION_MSG)


def read_page(workspace: Workspace, path: str, offset: int, limit: int) -> ReadResult:
    """Fetches little more than the lines up to the page's end."""
    with contextlib.closing(workspace.read_chunks(path)) as rest:
        head = b""
        while len(head) <= MAX_BINARY_BYTES and (chunk := next(rest, None)) is not None:
            head += chunk
        whole = len(head) <= MAX_BINARY_BYTES
        if not head:
            return ReadResult(file_data=_text(""))
        # The middleware, too, goes by the name.
        if _get_backend_read_file_type(path) == "text" and _is_utf8(head[:_HEAD_BYTES]):
            lines = _lines(itertools.chain([head], rest))
            return _page(path, lines, *normalize_read_bounds(offset, limit), count_all=whole)
    if not whole:
        problem = f"Binary file exceeds maximum preview size of {MAX_BINARY_BYTES} bytes"
        return ReadResult(error=f"File '{path}': {problem}")
    return ReadResult(file_data=FileData(content=base64.b64encode(head).decode(), encoding="base64"))


def _page(path: str, lines: Iterator[str], offset: int, limit: int, *, count_all: bool) -> ReadResult:
    if limit <= 0:
        return ReadResult(file_data=_text(""), no_lines_requested=True)
    skipped = sum(1 for _ in itertools.islice(lines, offset))
    page: list[str] = []
    size = 0
    for line in itertools.islice(lines, limit):
        page.append(line)
        if (size := size + len(line.encode()) + 1) > _PAGE_BYTES:
            break
    if not page:
        return ReadResult(error=f"File '{path}': Line offset {offset} exceeds file length ({skipped} lines)")
    text, end = "\n".join(page), offset + len(page)
    later = sum(1 for _ in itertools.islice(lines, None if count_all else 1))
    total = end + later if count_all or not later else None
    if size > _PAGE_BYTES:
        text = text.encode()[:_PAGE_BYTES].decode(errors="ignore") + TRUNCATION_MSG
        end = max(end - 1, offset + 1)  # the next page repeats the line that was cut
    return ReadResult(
        file_data=_text(text),
        total_lines=total,
        start_line=offset + 1,
        end_line=end,
        next_offset=None if end == total else end,
    )


def _lines(chunks: Iterable[bytes]) -> Iterator[str]:
    """Without their ends. Of a line that no page could hold, only the start is kept."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")("replace"), True)
    unfinished = ""
    for chunk in itertools.chain(filter(None, chunks), [b""]):
        *lines, unfinished = (unfinished[:MAX_OUTPUT_BYTES] + decoder.decode(chunk, not chunk)).split("\n")
        yield from lines
    if unfinished:
        yield unfinished


def _is_utf8(head: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return False
    return True


def _text(content: str) -> FileData:
    return FileData(content=content, encoding="utf-8")
