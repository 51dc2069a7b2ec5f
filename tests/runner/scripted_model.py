"""A model's server on loopback that follows a script, in the wire formats of OpenAI, Anthropic and Gemini."""

import base64
import contextlib
import json
import re
import secrets
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS, OUTPUT_TOKENS = 100, 10
BROKEN = "broken"


@dataclass
class Say:
    """`calls` are (tool, arguments). With a `gate`, the stream stalls after its first word until that is set.

    `ending` is the provider's own word for why it ends, if not the usual one. BROKEN ends the stream tidily before
    any is given. A `thought` comes first, as reasoning.
    """

    text: str = ""
    calls: tuple = ()
    gate: threading.Event | None = None
    hang_up: bool = False
    ending: str = ""
    thought: str = ""


def use(tool, arguments=None, /, **named):
    return Say(calls=[(tool, named if arguments is None else arguments)])


@dataclass
class Refuse:
    status: int
    kind: str
    message: str = "refused"
    headers: dict = field(default_factory=dict)
    in_stream: bool = False


@dataclass
class Request:
    headers: dict
    body: dict
    time: float = field(default_factory=time.monotonic)
    system: str = ""
    texts: list = field(default_factory=list)
    """What the user said."""
    files: list = field(default_factory=list)
    results: list = field(default_factory=list)
    unanswered: list = field(default_factory=list)
    malformed: str = ""

    def add_file(self, data):
        self.files.append(base64.b64decode(data.rpartition(",")[2], altchars=b"-_"))

    def add_result(self, call_id, text):
        if call_id in self.unanswered:
            self.unanswered.remove(call_id)
        else:
            self.malformed = f"result {call_id} follows no call"
        self.results.append(text)

    def add_response(self, call_ids):
        if self.unanswered:
            self.malformed = f"calls {self.unanswered} have no results"
        self.unanswered = list(call_ids)


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _text(content):
    return "".join(block.get("text", "") for block in _blocks(content))


def _pieces(say):
    return re.findall(r"\S+\s*", say.text)


def _halves(arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return text[: len(text) // 2], text[len(text) // 2 :]


class OpenAI:
    def read(self, request):
        for message in request.body["messages"]:
            if message["role"] in ("system", "developer"):
                request.system += _text(message["content"])
            elif message["role"] == "tool":
                request.add_result(message["tool_call_id"], _text(message["content"]))
            elif message["role"] == "assistant":
                request.add_response(call["id"] for call in message.get("tool_calls", ()))
            else:
                request.texts.append(_text(message["content"]))
                for block in _blocks(message["content"]):
                    if block["type"] != "text":
                        request.add_file(
                            block["file"]["file_data"] if "file" in block else block["image_url"]["url"]
                        )

    def error(self, refusal):
        return {"error": {"message": refusal.message, "type": refusal.kind, "code": refusal.kind}}

    def stream(self, say):
        def chunk(delta, finish=None):
            return base | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

        base = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
        yield chunk({"role": "assistant"})
        if say.thought:
            yield chunk({"reasoning_content": say.thought})
        for piece in _pieces(say):
            yield chunk({"content": piece})
            yield None
        for index, (name, arguments) in enumerate(say.calls):
            first, rest = _halves(arguments)
            call = {"index": index, "id": f"call_{index}", "type": "function"}  # as some servers number them
            yield chunk({"tool_calls": [call | {"function": {"name": name, "arguments": first}}]})
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": rest}}]})
        if say.ending == BROKEN:
            return
        yield chunk({}, say.ending or ("tool_calls" if say.calls else "stop"))
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS, "total_tokens": 110}
        yield base | {"choices": [], "usage": usage}
        yield "[DONE]"


class OpenAIResponses(OpenAI):
    def read(self, request):
        request.system = request.body.get("instructions") or ""
        for item in request.body["input"]:
            if item.get("role") in ("system", "developer"):
                request.system += _text(item["content"])
            elif item.get("role") == "user":
                request.texts.append(_text(item["content"]))
                self._read_files(request, item["content"])
            elif item.get("type") == "function_call":
                request.unanswered.append(item["call_id"])
            elif item.get("type") == "function_call_output":
                request.add_result(item["call_id"], _text(item["output"]))
                self._read_files(request, item["output"])
            elif item.get("type") == "reasoning" and not item.get("encrypted_content"):
                request.malformed = f"item {item['id']} was not stored"

    def _read_files(self, request, content):
        for block in _blocks(content):
            if data := block.get("image_url") or block.get("file_data"):
                request.add_file(data)

    def error(self, refusal):
        if not refusal.in_stream:
            return super().error(refusal)
        error = {"code": refusal.kind, "message": refusal.message}
        return {"type": "response.failed", "response": self._response("failed", error=error)}

    def _response(self, status, **more):
        base = {"id": "resp_1", "object": "response", "created_at": 1, "model": "scripted", "output": []}
        return base | {"status": status, **more}

    def _items(self, say):
        """Each as it begins, with the kind and the pieces of its deltas, and what it has gained at its end."""
        if say.thought:
            whole = {
                "summary": [{"type": "summary_text", "text": say.thought}],
                "encrypted_content": "signed",
            }
            yield {"type": "reasoning", "summary": []}, "reasoning_summary_text", [say.thought], whole
        if say.text:
            whole = {"content": [{"type": "output_text", "text": say.text, "annotations": []}]}
            yield {"type": "message", "role": "assistant", "content": []}, "output_text", _pieces(say), whole
        for name, arguments in say.calls:
            call = {"type": "function_call", "call_id": f"call_{secrets.token_hex(4)}", "name": name}
            halves = _halves(arguments)
            yield call | {"arguments": ""}, "function_call_arguments", halves, {"arguments": "".join(halves)}

    def stream(self, say):
        yield {"type": "response.created", "response": self._response("in_progress")}
        output = []
        for index, (item, kind, deltas, whole) in enumerate(self._items(say)):
            item["id"] = f"{kind[:2]}_{secrets.token_hex(4)}"
            place = {"output_index": index, "item_id": item["id"], "content_index": 0, "summary_index": 0}
            yield {"type": "response.output_item.added", "item": item} | place
            for delta in deltas:
                yield {"type": f"response.{kind}.delta", "delta": delta} | place
                yield from [None] * (kind == "output_text")
            output.append(item | whole)
            yield {"type": "response.output_item.done", "item": output[-1]} | place
        if say.ending != BROKEN:
            status = "incomplete" if say.ending else "completed"
            usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": 110}
            details = {"reason": say.ending} if say.ending else None
            response = self._response(status, output=output, usage=usage, incomplete_details=details)
            yield {"type": f"response.{status}", "response": response}


class Anthropic:
    def read(self, request):
        request.system = _text(request.body.get("system"))
        for message in request.body["messages"]:
            blocks = _blocks(message["content"])
            if not blocks or any(block.get("text") == "" for block in blocks):
                request.malformed = "content must not be empty"
            if message["role"] == "assistant":
                request.add_response(block["id"] for block in blocks if block["type"] == "tool_use")
            else:
                self._read_user(request, blocks)

    def _read_user(self, request, blocks):
        for block in blocks:
            if block["type"] == "tool_result":
                request.add_result(block["tool_use_id"], _text(block["content"]))
                self._read_user(request, [inner for inner in _blocks(block["content"]) if "source" in inner])
            elif block["type"] == "text":
                request.texts.append(block["text"])
            else:
                request.add_file(block["source"]["data"])

    def error(self, refusal):
        return {"type": "error", "error": {"type": refusal.kind, "message": refusal.message}}

    def stream(self, say):
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 1}
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "scripted", "content": []}
        yield {"type": "message_start", "message": message | {"usage": usage}}
        thinking = [
            {"type": "thinking_delta", "thinking": say.thought},
            {"type": "signature_delta", "signature": "signed"},
        ]
        blocks = [({"type": "thinking", "thinking": "", "signature": ""}, thinking)]
        if say.text:
            blocks.append(
                ({"type": "text", "text": ""}, [{"type": "text_delta", "text": t} for t in _pieces(say)])
            )
        for name, arguments in say.calls:
            start = {"type": "tool_use", "id": f"toolu_{secrets.token_hex(4)}", "name": name, "input": {}}
            blocks.append(
                (start, [{"type": "input_json_delta", "partial_json": h} for h in _halves(arguments)])
            )
        for index, (start, deltas) in enumerate(blocks):
            yield {"type": "content_block_start", "index": index, "content_block": start}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
                yield from [None] * (start["type"] == "text")
            yield {"type": "content_block_stop", "index": index}
        if say.ending == BROKEN:
            return
        stop = {"stop_reason": say.ending or ("tool_use" if say.calls else "end_turn")}
        yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT_TOKENS}}
        yield {"type": "message_stop"}


class Gemini:
    def read(self, request):
        request.system = _text(request.body["systemInstruction"]["parts"])
        for tool in request.body.get("tools", ()):
            if not all(re.match("[A-Za-z_]", function["name"]) for function in tool["functionDeclarations"]):
                request.malformed = "a function's name must start with a letter or an underscore"
        for message in request.body["contents"]:
            parts = message["parts"]
            if message["role"] == "model":
                request.add_response(part["functionCall"]["name"] for part in parts if "functionCall" in part)
                continue
            for part in parts:
                if result := part.get("functionResponse"):
                    request.add_result(result["name"], "".join(map(str, result["response"].values())))
                elif "inlineData" in part:
                    request.add_file(part["inlineData"]["data"])
                else:
                    request.texts.append(part["text"])

    def error(self, refusal):
        return {"error": {"code": refusal.status, "message": refusal.message, "status": refusal.kind}}

    def stream(self, say):
        def chunk(parts, **more):
            usage = {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS}
            return {
                "candidates": [{"content": {"role": "model", "parts": parts}, **more}],
                "usageMetadata": usage,
            }

        if say.thought:
            yield chunk([{"text": say.thought, "thought": True}])
        for piece in _pieces(say):
            yield chunk([{"text": piece}])
            yield None
        calls = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in say.calls]
        if calls and say.thought:
            calls[0]["thoughtSignature"] = base64.b64encode(b"signed").decode()
        ending = {} if say.ending == BROKEN else {"finishReason": say.ending or "STOP"}
        yield chunk(calls or [{"text": ""}], **ending)


class Script:
    """Each step is a Say, a Refuse, or a function from the request to one of those."""

    def __init__(self, steps):
        self.instructions = f"Follow script-{secrets.token_hex(6)}."
        self.steps = list(steps)
        self.requests = []
        self.screen = lambda request: None
        """Sees each request first. If it answers, no step is spent."""
        self.summary = Refuse(500, "server_error")
        """The answer to a request for one. Those are kept apart, and spend no step."""
        self.summary_requests = []

    def answer(self, request):
        for_summary = any("replaced by your summary" in text for text in request.texts[-1:])
        (self.summary_requests if for_summary else self.requests).append(request)
        request.add_response(())
        if request.malformed:
            return Refuse(400, "invalid_request_error", request.malformed)
        if answer := self.screen(request) or (for_summary and self.summary):
            return answer
        step = self.steps.pop(0) if self.steps else Refuse(404, "not_found_error", "the script has ended")
        return step(request) if callable(step) else step


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        wires = {"/chat/": OpenAI, "/responses": OpenAIResponses, "/messages": Anthropic, "": Gemini}
        wire = next(wire for part, wire in wires.items() if part in self.path)()
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        wire.read(request := Request({name.lower(): value for name, value in self.headers.items()}, body))
        answer = self.server.scripts[re.search(r"Follow script-\w+\.", request.system)[0]].answer(request)
        self.close_connection = True
        with contextlib.suppress(ConnectionError):
            if isinstance(answer, Say):
                self._stream(wire.stream(answer), answer)
            elif answer.in_stream:
                opening = wire.stream(Say("Never mind"))
                self._stream([*iter(opening.__next__, None), wire.error(answer)], Say())
            else:
                error = json.dumps(wire.error(answer)).encode()
                self._begin(
                    answer.status, "application/json", answer.headers | {"Content-Length": len(error)}
                )
                self.wfile.write(error)

    def _begin(self, status, content_type, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Type": content_type, "Connection": "close"}).items():
            self.send_header(name, str(value))
        self.end_headers()

    def _stream(self, events, say):
        """None marks the end of a word."""
        self._begin(200, "text/event-stream", {"Transfer-Encoding": "chunked"})
        for event in events:
            if event is None and say.hang_up:
                return
            if event is None and say.gate:
                say.gate.wait(120)
            elif event is not None:
                name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
                data = f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *arguments):
        pass


class ScriptedModel(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.scripts = {}
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()

    def script(self, *steps):
        script = Script(steps)
        self.scripts[script.instructions] = script
        return script

    def settings(self, provider="openai", **more):
        """An entry of the server's `models`."""
        return {"provider": provider, "base_url": self.url + "/v1" * provider.startswith("openai"), **more}
