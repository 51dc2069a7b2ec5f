"""Calls that work on what files hold."""

from moorage.v1 import workspace_pb2 as pb
from moorage_server.api.context import Context, path_fields
from moorage_server.api.workspace_calls.arguments import path_of
from moorage_server.api.workspace_calls.base import Calls
from moorage_server.api.workspace_calls.messages import committed_fields, skipped_message
from moorage_server.errors import InvalidArgument
from moorage_server.workspace.content.grep import Match, grep
from moorage_server.workspace.content.ranking import Hit
from moorage_server.workspace.content.search import SearchMode

_SKIPPED_NAMED = 20
_MODES = {
    pb.SEARCH_MODE_WORDS: SearchMode.WORDS,
    pb.SEARCH_MODE_MEANING: SearchMode.MEANING,
    pb.SEARCH_MODE_HYBRID: SearchMode.HYBRID,
}
_MODE_VALUES = {mode: value for value, mode in _MODES.items()}


class ContentCalls(Calls):
    async def EditFile(self, request: pb.EditFileRequest, context: Context) -> pb.EditFileResponse:
        raw = bool(request.raw_old or request.raw_new)
        if raw and (request.old_text or request.new_text):
            raise InvalidArgument("INVALID_ARGUMENT", "give old_text and new_text, or raw_old and raw_new")
        edited = await self._tools.editor.edit(
            await self._open(request.workspace),
            path_of(request),
            request.raw_old if raw else request.old_text,
            request.raw_new if raw else request.new_text,
            replace_all=request.replace_all,
            request_id=request.request_id,
        )
        return pb.EditFileResponse(**committed_fields(edited.committed), replacements=edited.replacements)

    async def Grep(self, request: pb.GrepRequest, context: Context) -> pb.GrepResponse:
        workspace, revision = await self._open_at(request.workspace, request.at)
        result = await grep(
            workspace,
            request.pattern,
            path=path_of(request),
            revision=revision,
            literal=request.literal,
            ignore_case=request.ignore_case,
            globs=request.globs,
            context=request.context,
            max_matches=request.max_matches or 100,
            max_matches_per_file=request.max_matches_per_file or None,
        )
        return pb.GrepResponse(
            matches=map(_match_message, result.matches),
            truncated=result.truncated,
            binary_files=result.binary_files,
            revision=revision,
        )

    async def Search(self, request: pb.SearchRequest, context: Context) -> pb.SearchResponse:
        if request.mode and request.mode not in _MODES:
            raise InvalidArgument("INVALID_ARGUMENT", "this server does not know that search mode")
        workspace, revision = await self._open_at(request.workspace, request.at)
        result = await self._tools.searcher.search(
            workspace,
            request.query,
            path=path_of(request),
            revision=revision,
            mode=_MODES.get(request.mode),
            globs=request.globs,
            max_hits=request.max_hits or 10,
        )
        return pb.SearchResponse(
            hits=map(_hit_message, result.hits),
            mode=_MODE_VALUES[result.mode],
            skipped=map(skipped_message, result.skipped[:_SKIPPED_NAMED]),
            skipped_count=len(result.skipped),
            revision=revision,
        )

    async def ReadPdf(self, request: pb.ReadPdfRequest, context: Context) -> pb.ReadPdfResponse:
        workspace, revision = await self._open_at(request.workspace, request.at)
        entry = await workspace.stat(path_of(request), revision=revision)
        text = await self._tools.pdfs.read(
            workspace, entry, request.first_page or 1, request.last_page or None
        )
        return pb.ReadPdfResponse(
            pages=[
                pb.PdfPage(number=page.number, text=page.text, truncated=page.truncated)
                for page in text.pages
            ],
            page_count=text.page_count,
            next_page=text.next_page or 0,
            revision=revision,
        )


def _match_message(match: Match) -> pb.GrepMatch:
    return pb.GrepMatch(
        **path_fields(match.path), line=match.line, text=match.text, before=match.before, after=match.after
    )


def _hit_message(hit: Hit) -> pb.SearchHit:
    passage = hit.passage
    return pb.SearchHit(
        **path_fields(hit.path),
        page=passage.page,
        first_line=passage.first_line,
        last_line=passage.last_line,
        text=passage.text,
        score=hit.score,
    )
