"""Input that is past each stated limit: how to make it, the command that reads it, and what the refusal must say."""

import json
import struct
import zlib
from dataclasses import dataclass

from PIL import Image

from rollout.io.png import encode_png

MB = 2**20
TRAIN, STUDY = "-m coach.train in.yaml", "-m coach.study in.yaml"
TASKS, LABEL = "-m coach.train adb device.args.tasks=in.yaml", "-m coach.label {} --out out"
HEADER = "episode,step,instruction,image,action,label\n"


@dataclass(frozen=True)
class Case:
    command: str  # after `python`
    files: object  # gives their contents by name. A pair is a beginning, and the size that zeros pad it to
    says: str

    def write(self, folder):
        for name, content in self.files().items():
            content, size = content if isinstance(content, tuple) else (content, 0)
            with (folder / name).open("wb") as file:
                file.write(content if isinstance(content, bytes) else content.encode())
                file.truncate(max(size, file.tell()))


def png(width, height):
    """Its header alone claims that size."""
    small = encode_png(Image.new("RGB", (8, 8)))
    header = b"IHDR" + struct.pack(">II", width, height) + small[24:29]
    return small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]


def yaml(command, text, says):
    return Case(command, lambda: {"in.yaml": text()}, says)


def table(rows, says, image=lambda: png(8, 8), name="in.csv"):
    return Case(LABEL.format(name), lambda: {name: rows(), "1.png": image()}, says)


def one_row():
    return HEADER + "1,1,Buy,1.png,back,1\n"


def laughs():
    return "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(18))


def chain(length, last):
    return {f"{n or 'in'}.yaml": f"extends: {n + 1 if n + 1 < length else last}.yaml" for n in range(length)}


def stages(count):
    return "stages:\n" + "".join(f"  s{n}: {{tasks.train: shop.buy}}\n" for n in range(count))


def arms(count, seeds):
    return f"recipe: phone\nseeds: {list(range(seeds))}\narms:\n" + "".join(f"  a{n}: {{}}\n" for n in range(count))


def episode(steps):
    return json.dumps({"episode_id": 1, "goal": "Buy", "actions": ["back"] * steps, "screenshots": ["1.png"] * steps})


CASES = {
    "recipe size": yaml(TRAIN, lambda: ("seed: 1", 4096 * MB), "limit of 256 KB"),
    "recipe nesting": yaml(TRAIN, lambda: "seed: " + "[" * 250_000, "limit of 20 levels"),
    "recipe nesting by dots": yaml(TRAIN, lambda: "? " + "a." * 120_000 + "\n: 1", "limit of 20 levels"),
    "recipe values": yaml(TRAIN, lambda: "seed: [" + "1," * 120_000 + "]", "limit of 20,000 keys and values"),
    "recipe aliases": yaml(TRAIN, laughs, "limit of 20,000 keys and values"),
    "recipe alias in itself": yaml(TRAIN, lambda: "seed: &a [*a]", "limit of 20,000 keys and values"),
    "recipe aliased text": yaml(TRAIN, lambda: f"prm.args.a: [&a {'x' * 200_000}{', *a' * 9000}]", "or 1 MB of text"),
    "extends circle": Case(TRAIN, lambda: chain(3, "in"), "circle, or past the limit of 20 files"),
    "extends chain": Case(TRAIN, lambda: chain(21, "phone"), "circle, or past the limit of 20 files"),
    "stages": yaml(TRAIN, lambda: stages(4000), "limit of 99"),
    "study size": yaml(STUDY, lambda: ("recipe: phone", 4096 * MB), "limit of 256 KB"),
    "study arms": yaml(STUDY, lambda: arms(101, 1), "limit of 100"),
    "study runs": yaml(STUDY, lambda: arms(100, 11), "limit of 1000 runs"),
    "task file size": yaml(TASKS, lambda: ("tasks:", 4096 * MB), "limit of 4096 KB"),
    "task file nesting": yaml(TASKS, lambda: "tasks: " + "[" * 4_000_000, "limit of 20 levels"),
    "task file values": yaml(TASKS, lambda: "tasks: [" + "1," * 2_000_000 + "]", "limit of 200,000 keys and values"),
    "task file aliases": yaml(TASKS, laughs, "limit of 200,000 keys and values"),
    "csv line": table(lambda: (HEADER, 4096 * MB), "limit of 1 MB"),
    "csv cell": table(lambda: HEADER + '1,1,"' + "a\n" * 100_000, "limit (131072)"),
    "episode rows": table(lambda: HEADER + "1,1,Buy,1.png,back,1\n" * 100_000, "limit of 20,000 rows"),
    "episode steps": table(
        lambda: HEADER + "".join(f"1,{n},Buy,1.png,back,1\n" for n in range(1001)), "limit of 1000 steps"
    ),
    "demonstration steps": Case(
        "-m coach.label in.json --using phone --out out", lambda: {"in.json": episode(1001)}, "limit of 1000 steps"
    ),
    "json row size": table(lambda: b'{"a": "' + b"a" * 129 * MB, "limit of 128 MB", name="in.json"),
    "json row values": table(lambda: b'{"a": [' + b"{}," * 10 * MB, "limit of 2,000,000 values", name="in.json"),
    "json row nesting": table(lambda: b'{"a": ' + b"[" * MB, "limit of nesting", name="in.json"),
    "screenshot pixels": table(one_row, "limit of 67,108,864 pixels", lambda: png(8193, 8192)),
    "screenshot bomb": table(one_row, "limit of 67,108,864 pixels", lambda: png(100_000, 100_000)),
    "screenshot sides": table(one_row, "limit of 200 to 1", lambda: png(1, 201)),
    "screenshot size": table(one_row, "limit of 64 MB", lambda: (png(8, 8), 4096 * MB)),
    "instruction": Case(f"-m coach.play phone {'a' * 20_001}", dict, "limit of 20,000"),
}
