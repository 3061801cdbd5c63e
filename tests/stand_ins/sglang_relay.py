"""Stands in for `sglang serve`: a process that can be started and killed, in front of a test's own mock server.

Usage: sglang_relay.py MOCK_PORT FLAGS... It imports no torch, so it starts at once.
"""

import http.client
import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def ask(route, body, headers):
    connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
    connection.request("POST", route, body, headers)
    return connection.getresponse()


class Relay(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        response = ask(self.path, body, {"Authorization": self.headers.get("Authorization", "")})
        self.send_response(response.status)
        self.end_headers()
        self.wfile.write(response.read())

    do_GET = do_POST


if __name__ == "__main__":
    flags = sys.argv[2:]
    names = ("SGLANG_ADMIN_API_KEY", "CUDA_VISIBLE_DEVICES", "RANK")
    launch = {"pid": os.getpid(), "flags": flags, "environment": {name: os.environ.get(name) for name in names}}
    if ask("/boot", json.dumps(launch), {}).status != 200:
        sys.exit("The GPU is on fire.")
    ThreadingHTTPServer(
        (flags[flags.index("--host") + 1], int(flags[flags.index("--port") + 1])), Relay
    ).serve_forever()
