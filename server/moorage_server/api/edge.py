"""What happens around every call: the caller is identified, and failures become statuses."""

import asyncio
import contextlib
import hmac
import inspect
import time
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from moorage_server.api.context import Context, current_caller
from moorage_server.api.status import abort
from moorage_server.errors import Unauthenticated
from moorage_server.identity import DEFAULT_TENANT, Caller

Handler = Any  # grpc.RpcMethodHandler, which is generic only in its type stubs
_OPEN_TO_ALL = "/grpc.health.v1.Health/"


class Edge(grpc.aio.ServerInterceptor):
    """With no token, the listener must be a UNIX socket that only its owner can reach."""

    def __init__(self, token: str | None) -> None:
        self._token = token
        self._guarded: dict[str, Handler] = {}
        self._open_calls = 0
        self._last_call_at = time.monotonic()

    @property
    def quiet_seconds(self) -> float:
        return 0 if self._open_calls else time.monotonic() - self._last_call_at

    async def handlers_ended(self) -> None:
        """The server's `stop` returns while cancelled handlers are still cleaning up."""
        while self._open_calls:
            await asyncio.sleep(0.01)

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Handler]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Handler:
        method = handler_call_details.method
        if method not in self._guarded:
            handler = await continuation(handler_call_details)
            if handler is None or method.startswith(_OPEN_TO_ALL):
                return handler
            self._guarded[method] = self._guard(method, handler)
        return self._guarded[method]

    def _identify(self, context: Context) -> Caller:
        if self._token is None:
            return Caller(DEFAULT_TENANT, "owner")
        header = next(
            (value for key, value in context.invocation_metadata() or () if key == "authorization"), ""
        )
        scheme, _, token = str(header).partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthenticated("TOKEN_MISSING", "send a token, as `authorization: Bearer <token>`")
        if not hmac.compare_digest(token.strip().encode(), self._token.encode()):
            raise Unauthenticated("TOKEN_INVALID", "the token is not valid")
        return Caller(DEFAULT_TENANT, "admin")

    def _guard(self, method: str, handler: Handler) -> Handler:
        shape = "_".join(
            "stream" if streams else "unary"
            for streams in (handler.request_streaming, handler.response_streaming)
        )
        behaviour = getattr(handler, shape)

        async def guarded(request: Any, context: Context) -> Any:
            self._open_calls += 1
            try:
                current_caller.set(self._identify(context))
                if not inspect.isasyncgenfunction(behaviour):
                    return await behaviour(request, context)
                # grpc would leave a departed client's generator to the garbage collector.
                async with contextlib.aclosing(behaviour(request, context)) as responses:
                    async for response in responses:
                        await context.write(response)
                return None
            except grpc.aio.BaseError:
                raise  # the call is over already
            except Exception as error:
                await abort(context, method, error)
            finally:
                self._open_calls -= 1
                self._last_call_at = time.monotonic()

        return getattr(grpc, f"{shape}_rpc_method_handler")(
            guarded, handler.request_deserializer, handler.response_serializer
        )
