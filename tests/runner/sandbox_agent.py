"""A small harness that runs in a sandbox, and reaches its model through an upstream in OpenAI's wire format."""

import base64
import json
import os
import subprocess
import sys
import urllib.request
from pathlib import Path


def ask(messages):
    body = json.dumps({"model": "scripted", "stream": True, "messages": messages}).encode()
    url = os.environ["MOORAGE_UPSTREAM_MODEL"] + "/chat/completions"
    text, arguments, call = "", "", None
    for line in urllib.request.urlopen(
        urllib.request.Request(url, body, {"Content-Type": "application/json"})
    ):
        for choice in json.loads(line[6:])["choices"] if line.startswith(b"data: {") else ():
            text += choice["delta"].get("content", "")
            for part in choice["delta"].get("tool_calls", ()):
                call, arguments = call or part, arguments + part["function"]["arguments"]
    return text, call, arguments


def main(instructions, abilities):
    content = [{"type": "text", "text": os.environ["MOORAGE_ATTACHMENT_NOTES"]}]
    for path in os.environ["MOORAGE_ATTACHMENTS"].splitlines():
        if abilities == "images" and path.endswith(".png"):
            url = "data:image/png;base64," + base64.b64encode(Path(path).read_bytes()).decode()
            content.append({"type": "image_url", "image_url": {"url": url}})
    messages = [{"role": "system", "content": instructions}, {"role": "user", "content": content}]
    while True:
        text, call, arguments = ask(messages)
        if call is None:
            Path("answer.txt").write_text(text)
            return
        output = subprocess.check_output(json.loads(arguments)["command"], shell=True, text=True)
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})


if __name__ == "__main__":
    main(*sys.argv[1:])
