"""PDF text, parsed in a child process, where a hostile document meets limits on time and memory."""

import asyncio
import contextlib
import json
import math
import os
import sys
from dataclasses import dataclass
from typing import Any

from moorage_server.errors import FailedPrecondition, InvalidArgument, OutOfRange, ResourceExhausted
from moorage_server.workspace.content import pdf_child
from moorage_server.workspace.content.selection import read_whole
from moorage_server.workspace.content.settings import FileSettings
from moorage_server.workspace.entries import Entry
from moorage_server.workspace.paths import quote_path
from moorage_server.workspace.workspace import Workspace

ANSWER_CHARACTERS = 750_000
"""At four bytes each, these still fit one gRPC message."""

CHILDREN = 2
_HEADER_WITHIN_BYTES = 1024


class UnreadablePdf(FailedPrecondition):
    """The reason is PDF_INVALID, PDF_ENCRYPTED or PDF_TOO_COMPLEX."""


@dataclass(frozen=True, slots=True)
class PdfPage:
    number: int
    text: str
    truncated: bool


@dataclass(frozen=True, slots=True)
class PdfText:
    page_count: int
    encrypted: bool
    """Whether it is encrypted, though with no password."""
    pages: list[PdfPage]
    next_page: int | None
    """Where to go on, if the answer was full before the last page that was asked for."""


class PdfReader:
    def __init__(self, settings: FileSettings) -> None:
        self._settings = settings
        self._children = asyncio.Semaphore(CHILDREN)

    async def read(
        self,
        workspace: Workspace,
        entry: Entry,
        first_page: int = 1,
        last_page: int | None = None,
        max_characters: int = ANSWER_CHARACTERS,
    ) -> PdfText:
        if first_page < 1 or (last_page is not None and last_page < first_page):
            raise InvalidArgument(
                "INVALID_PAGE_RANGE", "pages count from 1, and the last cannot come before the first"
            )
        text = await self._parse(workspace, entry, first_page, last_page or sys.maxsize, max_characters)
        if first_page > max(text.page_count, 1):
            raise OutOfRange(
                "PAGE_OUT_OF_RANGE", f"the last page of {quote_path(entry.path)} is {text.page_count}"
            )
        return text

    async def inspect(self, workspace: Workspace, entry: Entry) -> PdfText:
        """Check that the document opens, and count its pages. No text is read."""
        return await self._parse(workspace, entry, 1, 0, 0)

    async def _parse(self, workspace: Workspace, entry: Entry, first: int, last: int, room: int) -> PdfText:
        name = quote_path(entry.path)
        if entry.size > (max_mb := self._settings.pdf_max_file_mb) << 20:
            raise ResourceExhausted("LIMIT_EXCEEDED", f"{name} is larger than pdf_max_file_mb ({max_mb})")
        async with self._children:
            document = await read_whole(workspace, entry)
            if b"%PDF-" not in document[:_HEADER_WITHIN_BYTES]:
                raise UnreadablePdf("PDF_INVALID", f"{name} is not a PDF")
            about, *pages = await self._ask_child(document, name, first, last, room)
        ending = pages[-1] if pages else about
        if "locked" in ending:
            raise UnreadablePdf("PDF_ENCRYPTED", f"{name} is encrypted, and needs a password")
        if "problem" in ending:
            where = f" at page {first + len(pages) - 1}" if pages else ""
            raise UnreadablePdf("PDF_INVALID", f"{name} is a broken PDF{where}: {ending['problem']}")
        following = first + len(pages)
        return PdfText(
            about["page_count"],
            about["encrypted"],
            [PdfPage(**page) for page in pages],
            following if following <= min(last, about["page_count"]) else None,
        )

    async def _ask_child(self, document: bytes, name: str, *request: int) -> list[dict[str, Any]]:
        memory_mb, timeout = self._settings.pdf_memory_mb, self._settings.pdf_timeout_seconds
        # -B: no bytecode is written. The CPU limit ends a child whose server was killed.
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-B", "-P", pdf_child.__file__),
            *map(str, (*request, memory_mb, math.ceil(timeout) + 1)),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
            env=_without_secrets(),
        )
        try:
            async with asyncio.timeout(timeout):
                output, _ = await child.communicate(document)
        except TimeoutError:
            raise UnreadablePdf(
                "PDF_TOO_COMPLEX",
                f"{name} takes longer to read than pdf_timeout_seconds ({timeout:g}): ask for fewer pages",
            ) from None
        finally:
            with contextlib.suppress(ProcessLookupError):
                child.kill()
            await child.wait()
        if child.returncode == pdf_child.OUT_OF_MEMORY:
            raise UnreadablePdf(
                "PDF_TOO_COMPLEX", f"{name} takes more memory to read than pdf_memory_mb ({memory_mb})"
            )
        if child.returncode:
            raise UnreadablePdf("PDF_TOO_COMPLEX", f"the reader of {name} ended with code {child.returncode}")
        return [json.loads(line) for line in output.splitlines()]


def _without_secrets() -> dict[str, str]:
    """Only what the interpreter needs to find its libraries."""
    kept = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
    return kept | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
