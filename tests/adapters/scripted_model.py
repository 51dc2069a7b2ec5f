"""A model on loopback that speaks OpenAI's Responses and Anthropic's Messages formats."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ScriptedModel:
    """Makes the calls in `script`, one a request. With none left, it answers with the last tool result.

    A call is (tool, arguments), or a function from the last result to that.
    """

    def __init__(self):
        self.script = []
        self.results = []
        self._replies = 0
        model = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                answer = model._responses if "/responses" in self.path else model._messages
                body = json.dumps(answer(request)).encode()
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.02])
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()

    def _next_call(self, result):
        self._replies += 1
        if result is not None:
            self.results.append(result if isinstance(result, str) else json.dumps(result))
        call = self.script.pop(0) if self.script else None
        return call(self.results[-1]) if callable(call) else call

    def _responses(self, request):
        call = self._next_call(request["input"][-1].get("output"))
        item = {"id": f"item_{self._replies}", "status": "completed"}
        if call is None:
            text = {"type": "output_text", "text": self.results[-1], "annotations": []}
            item |= {"type": "message", "role": "assistant", "content": [text]}
        else:
            item |= {"call_id": f"call_{self._replies}", "name": call[0]}
            if isinstance(call[1], str):
                item |= {"type": "custom_tool_call", "input": call[1]}
            else:
                item |= {"type": "function_call", "arguments": json.dumps(call[1])}
        return {
            "id": f"resp_{self._replies}",
            "object": "response",
            "created_at": 0,
            "status": "completed",
            "model": request["model"],
            "output": [item],
            "parallel_tool_calls": False,
            "tool_choice": "auto",
            "tools": [],
        }

    def _messages(self, request):
        last = request["messages"][-1]["content"][-1]
        call = self._next_call(last.get("content") if isinstance(last, dict) else None)
        if call is None:
            block = {"type": "text", "text": self.results[-1]}
        else:
            block = {"type": "tool_use", "id": f"toolu_{self._replies}", "name": call[0], "input": call[1]}
        return {
            "id": f"msg_{self._replies}",
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "content": [block],
            "stop_reason": "tool_use" if call else "end_turn",
            "usage": {"input_tokens": 1, "output_tokens": 1},
        }
