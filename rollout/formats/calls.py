"""Finds the call in a UI-TARS reply, such as `Action: click(start_box='(10,20)')`.

Every quantifier is possessive or bounded, so the time taken is linear in the length of the reply.
"""

import re

_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_BARE = r"\[[^\[\]()]*+\]|\([^\[\]()]*+\)|<\w++>[^<]*+</\w++>|<\|box_start\|>[^<]*+<\|box_end\|>|[\w.+-]++"
_VALUE = rf"({_STRING}|{_BARE})\s*+,?+\s*+"
_ARGUMENT = re.compile(rf"(?:(\w++)\s*+=\s*+)?+{_VALUE}", re.S)
_ARGUMENTS = rf"(?:(?!\w++\s*+=){_VALUE}){{0,4}}+(?:\w++\s*+=\s*+{_VALUE}){{0,5}}+"
_CALL = re.compile(rf"(?P<name>\w++)\(\s*+(?P<arguments>{_ARGUMENTS})(?:\)|\Z)", re.S)
_NAME = re.compile(r"\w++\(")
_MARKER = re.compile(r"(?P<line>^[ \t*]*+)?Action\**+[ \t]*+[:\uff1a][\s`*]*+", re.M)
_AFTER_CALL = re.compile(r"[ \t`.;]*+(?:\Z|[\r\n#<]|\w++\()")
_LOOSE_TEXT = re.compile(r"""(type|finished)\(\s*+(\w++)\s*+=\s*+(['"])(.*+)""", re.S)
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", "'": "'", '"': '"'}


def read_call(reply: str) -> tuple[str, dict[str, str]]:
    """The name and arguments of the first call after the last `Action:`. An unnamed argument has the key ""."""
    text = reply[_call_start(reply) :].strip().removesuffix("<|im_end|>").removesuffix("</Output>").strip().strip("`")
    call = _CALL.match(text)
    if call and _AFTER_CALL.match(text, call.end()):
        return _split(call)
    if loose := _LOOSE_TEXT.match(text):  # a quote in the text that lacks its backslash
        name, key, quote, rest = loose.groups()
        body = rest.rstrip().removesuffix(")").rstrip()
        if body.endswith(quote):
            return name, {key: _unescape(body[:-1])}
    if call:
        return _split(call)
    raise ValueError(f"no call in {text[:80]!r}; expected a line such as Action: click(point='<point>10 20</point>')")


def quote(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n") + "'"


def _call_start(reply: str) -> int:
    """`Action:` counts at the start of a line or before a call, and never inside a call's own text."""
    start = 0
    position = first.end() if (first := _CALL.match(reply)) else 0
    while marker := _MARKER.search(reply, position):
        position = marker.end()
        if marker["line"] is not None or _NAME.match(reply, position):
            start = position
            if call := _CALL.match(reply, position):
                position = call.end()
    return start


def _split(call: re.Match[str]) -> tuple[str, dict[str, str]]:
    arguments: dict[str, str] = {}
    for key, value in _ARGUMENT.findall(call["arguments"]):
        if key and key in arguments:
            raise ValueError(f"{call['name'][:40]} is given {key[:40]} twice")
        value = _unescape(value[1:-1]) if value[0] in "'\"" else value
        arguments[key] = f"{arguments[key]} {value}" if key in arguments else value
    return call["name"].lower(), arguments


def _unescape(text: str) -> str:
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[0]), text, flags=re.S)
