"""Web servers on loopback, for a browser to visit."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        page = self.server.pages.get(self.path.partition("?")[0])
        page = page() if callable(page) else page
        moved = (page or "").startswith(("http://", "/"))
        self.send_response(404 if page is None else 302 if moved else 200)
        self.send_header(*(("Location", page) if moved else ("Content-Type", "text/html; charset=utf-8")))
        self.end_headers()
        self.wfile.write((page or "Not here").encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def site(pages):
    """By path: HTML, an address to redirect to, or a function that gives either."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.pages, server.asked, server.url = pages, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
