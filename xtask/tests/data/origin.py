"""A server on loopback, with TLS on its first port and without on its second. It notes each request in `requests`.

It also answers as a model. For each prompt, that has its agent run the script in the file `scripts/PROMPT`.
"""

import http.server
import json
import os
import pathlib
import ssl
import sys
import threading


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with open("requests", "a") as log:
            log.write(f"{self.path} {self.headers.get('Authorization', '-')}\n")
        if self.headers.get("Upgrade") == "websocket":
            self.wfile.write(b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n")
            self.wfile.write(self.rfile.readline().upper())
            self.close_connection = True
        elif self.path == "/endless":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nfirst\n\r\n")
            self.rfile.read()
        elif self.path == "/together":
            together.wait(60)
            self.send(b"a" * 300_000)
        elif self.path.startswith("/moved"):
            place = self.path.replace("/moved", "/echo")
            self.wfile.write(f"HTTP/1.1 302 Found\r\nLocation: {place}\r\nContent-Length: 0\r\n\r\n".encode())
        elif self.path.startswith("/headers"):
            self.send(str(self.headers).lower().encode())
        elif self.path.startswith("/echo"):
            self.send(f"you asked for {self.path}\n".encode())
        elif self.path.endswith("/responses"):
            request = json.loads(body)
            self.send(model(request), "text/event-stream" if request.get("stream") else "application/json")
        elif self.path.endswith("/chat/completions"):
            self.send(chat(json.loads(body)), "application/json")
        else:
            self.send(body or b"hello\n")

    def send(self, body, kind="text/plain"):
        self.wfile.write(f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)

    do_GET = do_POST = do_TRACE = answer


def script_for(messages):
    """The script of the latest prompt that has one. All of those prompts go into the file `prompts`."""
    contents = [message["content"] for message in messages if message.get("role") == "user"]
    texts = [content if isinstance(content, str) else content[0]["text"] for content in contents]
    prompts = [text.split("\n")[0].strip() for text in texts]
    known = [prompt for prompt in prompts if prompt in os.listdir("scripts")]
    if not known:
        return "A change"
    pathlib.Path("prompts").write_text("\n".join(known))
    return pathlib.Path("scripts", known[-1]).read_text()


def chat(request):
    """For aider, whose script is the answer itself."""
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": script_for(request["messages"])}}
    return json.dumps({"id": "r", "object": "chat.completion", "created": 0, "model": "own", "choices": [choice]}).encode()


def model(request):
    if request["input"][-1].get("type") == "function_call_output":
        item = {"type": "message", "role": "assistant", "id": "m", "content": [{"type": "output_text", "text": "Done."}]}
    else:
        arguments = {"cmd": script_for(request["input"]), "yield_time_ms": 30_000}
        call = f"c{len(request['input'])}"
        item = {"type": "function_call", "call_id": call, "name": "exec_command", "arguments": json.dumps(arguments)}
    if not request.get("stream"):
        return json.dumps({"id": "r", "object": "response", "status": "completed", "output": [item]}).encode()
    events = [("created", {"response": {"id": "r"}}), ("output_item.done", {"item": item}), ("completed", {"response": {"id": "r"}})]
    return "".join(f"event: response.{name}\ndata: {json.dumps({'type': f'response.{name}', **rest})}\n\n" for name, rest in events).encode()


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 500


together = threading.Barrier(200)
secure, plain = (Server((os.environ.get("ADDRESS", "127.0.0.1"), int(port)), Handler) for port in sys.argv[1:])
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("tls.crt", "tls.key")
secure.socket = tls.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
threading.Thread(target=secure.serve_forever).start()
plain.serve_forever()
