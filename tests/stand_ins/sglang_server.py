"""SGLang's routes over a real model, which transformers runs with whatever weights the server was sent."""

import base64
import copy
import inspect
import io
import json
import threading
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import torch
import transformers as hf
from PIL import Image
from safetensors.torch import load_file

ADMIN_ROUTES = ("/load_lora_adapter", "/unload_lora_adapter", "/update_weights_from_disk")
SAMPLING_KEYS = {"n", "max_new_tokens", "temperature", "stop_token_ids", "sampling_seed", "top_p", "top_k", "min_p"}
SAMPLING_KEYS |= {"repetition_penalty", "frequency_penalty", "presence_penalty"}


@cache
def _load(folder):
    model = hf.AutoModelForImageTextToText.from_pretrained(folder).requires_grad_(False)
    return model, hf.AutoProcessor.from_pretrained(folder).image_processor


class Engine:
    def __init__(self, folder, admin_key="admin", api_key=None, room=4):
        self.folder, self.admin_key, self.api_key, self.room = Path(folder), admin_key, api_key, room
        self.model, self.images = copy.deepcopy(_load(folder))
        self.lock, self.requests, self.boots, self.most_adapters = threading.RLock(), [], [], 0
        self.script = []  # for the next calls of /generate: "abort", "drop" or an HTTP status
        self.flags = {"dtype": "float32", "enable_lora": True, "max_lora_rank": 16}
        self.flags["enable_precise_embedding_interpolation"] = True
        self.down = self.ignores_adapters = False
        self.restart()

    def restart(self):
        with self.lock:
            self.weights, self.version = load_file(self.folder / "model.safetensors"), "default"
            self.adapters, self.paths = {}, {}

    def answer(self, route, body, authorization):
        if route == "/ready":
            return 200, {}
        if route in ADMIN_ROUTES and not self.admin_key:
            return 403, {"error": "This endpoint needs an admin key."}
        if (key := self.admin_key if route in ADMIN_ROUTES else self.api_key) and authorization != f"Bearer {key}":
            return 401, {"error": "Unauthorized"}
        try:
            with self.lock:
                return getattr(self, route.replace("/", "_"))(**body)
        except (ValueError, OSError) as error:
            failure = {"error": {"message": str(error)}} if route == "/generate" else {"error_message": str(error)}
            return 400, failure

    def _boot(self, **launch):
        """Not SGLang's: the relay's process has started."""
        self.boots.append(launch)
        self.admin_key = launch["environment"]["SGLANG_ADMIN_API_KEY"]
        self.restart()
        return 200, {}

    def _model_info(self):
        return 200, {"model_type": self.model.config.model_type, "weight_version": self.version}

    def _server_info(self):
        return 200, self.flags

    def _v1_models(self):
        return 200, {"data": [{"id": name} for name in (str(self.folder), *self.adapters)]}

    def _load_lora_adapter(self, lora_name, lora_path):
        config = json.loads(Path(lora_path, "adapter_config.json").read_text())
        if lora_name in self.adapters:
            raise ValueError(f"{lora_name} is already loaded")
        if not isinstance(config["target_modules"], list) or len(self.adapters) >= self.room:
            raise ValueError("target_modules is no list, or there is no room")
        tensors, changes = load_file(Path(lora_path, "adapter_model.safetensors")), {}
        for name in (name for name in tensors if name.endswith(".lora_A.weight")):
            module = name.removeprefix("base_model.model.").removesuffix(".lora_A.weight")
            if module.rpartition(".")[2] in config["target_modules"]:
                product = tensors[name.replace("lora_A", "lora_B")] @ tensors[name]
                changes[f"{module}.weight"] = product * config["lora_alpha"] / config["r"]
        self.adapters[lora_name], self.paths[lora_name] = changes, lora_path
        self.most_adapters = max(self.most_adapters, len(self.adapters))
        return 200, {"success": True}

    def _unload_lora_adapter(self, lora_name):
        if self.adapters.pop(lora_name, None) is None:
            raise ValueError(f"{lora_name} does not exist")
        return 200, {"success": True}

    def _update_weights_from_disk(self, model_path, weight_version):
        self.weights, self.version = load_file(Path(model_path, "model.safetensors")), weight_version
        return 200, {"success": True}

    def _generate(self, input_ids, image_data, sampling_params, lora_path=None, **flags):
        self.requests.append(lora_path)
        if unknown := set(sampling_params) - SAMPLING_KEYS:
            raise ValueError(f"unknown sampling parameters {unknown}")
        if lora_path and lora_path not in self.paths:
            raise ValueError(f"Got LoRA adapter that has never been loaded: {lora_path}")
        if lora_path and lora_path not in self.adapters:  # as SGLang does, even after an unload
            self._load_lora_adapter(lora_path, self.paths[lora_path])
        if (fate := self.script.pop(0) if self.script else None) not in (None, "abort"):
            return fate, {"error": {"message": "Scripted."}}
        changes = self.adapters[lora_path] if lora_path and not self.ignores_adapters else {}
        for name, weight in self.model.named_parameters():
            weight.data = self.weights[name] + changes[name] if name in changes else self.weights[name]

        prompt, replies = self._expand(input_ids, image_data), []
        for scored in self._sample(prompt, sampling_params):
            ids, aborted = [token for _, token, _ in scored], fate == "abort" and not replies
            reason = "abort" if aborted else "stop" if ids[-1] in sampling_params["stop_token_ids"] else "length"
            meta = {"prompt_tokens": prompt["input_ids"].shape[1], "weight_version": self.version}
            meta["finish_reason"] = {"type": reason, "message": "Aborted."}
            if flags.get("return_logprob"):
                meta["output_token_logprobs"] = scored[:1] if aborted else scored
            replies.append({"output_ids": ids[:1] if aborted else ids, "meta_info": meta})
            if flags.get("return_prompt_token_ids"):
                replies[-1]["prompt_token_ids"] = prompt["input_ids"][0].tolist()
        return 200, replies if len(replies) > 1 else replies[0]

    def _expand(self, ids, urls):
        images = [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]
        seen, placeholder = self.images(images, return_tensors="pt"), self.model.config.image_token_id
        lengths = iter((seen["image_grid_thw"].prod(dim=1) // self.images.merge_size**2).tolist())
        expanded = torch.tensor(
            [[t for token in ids for t in [token] * (next(lengths) if token == placeholder else 1)]]
        )
        return {"input_ids": expanded, "mm_token_type_ids": (expanded == placeholder).int(), **seen}

    @torch.inference_mode()
    def _sample(self, prompt, parameters):
        n, stops = parameters["n"], parameters["stop_token_ids"]
        generator, rows = torch.Generator().manual_seed(parameters["sampling_seed"]), [[] for _ in range(n)]
        past = hf.DynamicCache()
        keyword = "cache" if "cache" in inspect.signature(self.model.forward).parameters else "past_key_values"
        logits = self.model(**prompt, **{keyword: past}).logits[:, -1].expand(n, -1)
        past.batch_repeat_interleave(n)
        while True:
            log_probs = (logits / parameters["temperature"]).log_softmax(dim=1)
            tokens = torch.multinomial(log_probs.exp(), 1, generator=generator)
            for row, token, own in zip(rows, tokens[:, 0].tolist(), log_probs, strict=True):
                if not row or row[-1][1] not in stops:
                    row.append([own[token].item(), token, None])
            if all(row[-1][1] in stops or len(row) == parameters["max_new_tokens"] for row in rows):
                return rows
            logits = self.model(input_ids=tokens, **{keyword: past}).logits[:, -1]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        engine, body = self.server.engine, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, reply = (
            (503, {})
            if engine.down
            else engine.answer(self.path, json.loads(body or "{}"), self.headers["Authorization"])
        )
        if status != "drop":
            with suppress(OSError):  # the client may have given up
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def sglang_server(folder, **options):
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.engine = engine = Engine(folder, **options)
        engine.port, engine.url = server.server_port, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield engine
        finally:
            server.shutdown()
