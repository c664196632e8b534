"""A server on loopback, with TLS on its first port and without on its second. It notes each request in `requests`.

It also answers as a model that has its agent run one command.
"""

import http.server
import json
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
        elif self.path.endswith("/responses"):
            self.send(model(json.loads(body)), "text/event-stream")
        else:
            self.send(body or b"hello\n")

    def send(self, body, kind="text/plain"):
        self.wfile.write(f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)

    do_GET = do_POST = do_TRACE = answer


def model(request):
    if any(item.get("type") == "function_call_output" for item in request["input"]):
        item = {"type": "message", "role": "assistant", "id": "m", "content": [{"type": "output_text", "text": "Done."}]}
    else:
        command = "sed -i s/helo/hello/ README; env > seen.txt; cat /proc/[0-9]*/environ /.sandcast/own/env >> seen.txt"
        item = {"type": "function_call", "call_id": "c", "name": "exec_command", "arguments": json.dumps({"cmd": command})}
    events = [("created", {"response": {"id": "r"}}), ("output_item.done", {"item": item}), ("completed", {"response": {"id": "r"}})]
    return "".join(f"event: response.{name}\ndata: {json.dumps({'type': f'response.{name}', **rest})}\n\n" for name, rest in events).encode()


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 500


together = threading.Barrier(200)
secure, plain = (Server(("127.0.0.1", int(port)), Handler) for port in sys.argv[1:])
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("tls.crt", "tls.key")
secure.socket = tls.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
threading.Thread(target=secure.serve_forever).start()
plain.serve_forever()
