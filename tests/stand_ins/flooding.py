"""Sends each server or client of ours more than it takes. Each function returns what that says."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3
from PIL import Image

from prm import JudgeError, StepJudge
from rollout import Back, DeviceFault, InputError, Observation, Screen, State
from rollout.devices import check_device
from rollout.devices.phone import Phone
from rollout.formats import parse
from rollout.worker.client import RemoteDevice
from stand_ins.workers import Worker


class _Endless(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()
        with suppress(OSError):
            while True:
                self.wfile.write(b" " * 2**20)

    def log_message(self, *arguments):
        pass


@contextmanager
def endless_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Endless) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def refusal(kind, work, *arguments):
    try:
        work(*arguments)
    except kind as error:
        return str(error)
    return "it was accepted"


def policy_reply():
    return refusal(ValueError, parse, "ui-tars", "Action: " * 2**24, 1080, 2400)


def judge_reply():
    with endless_server() as url:
        judge = StepJudge(base_url=url, model="any", cache=False)
        return refusal(JudgeError, judge.verdict, State("Buy", Screen.of(Image.new("RGB", (8, 8)))), Back())


def worker_reply():
    with endless_server() as url:
        return refusal(DeviceFault, RemoteDevice(url).templates)


def worker_request():
    with Worker() as worker:
        return urllib3.request("POST", f"{worker.url}/v1/step", body=b" " * (2**20 + 1)).json()["error"]


def showing(instruction, size):
    phone = Phone()
    phone.reset = lambda task: Observation(instruction, Image.new("1", size))
    return refusal(InputError, check_device, phone)


FLOODS = {
    "policy reply": (policy_reply, "limit of 1,000,000 characters"),
    "judge reply": (judge_reply, "limit of 4 MB"),
    "worker reply": (worker_reply, "limit of 96 MB"),
    "worker request": (worker_request, "limit of 1 MB"),
    "device screenshot": (lambda: showing("Buy", (8193, 8192)), "limit of 67,108,864 pixels"),
    "device instruction": (lambda: showing("a" * 20_001, (8, 8)), "limit of 20,000 characters"),
}
