"""Tells a credential from an innocent argument, by its name and its shape."""

import re
from collections.abc import Callable
from typing import Any

ArgumentPath = tuple[str, ...]

REFERENCE = re.compile(r"\$\{([A-Z_][A-Z0-9_]*)\}")

# These are matched against the end of a name, in lower case with "_" between its words.
_GUARDING = "api|access|secret|private|auth|admin|client|account|licen[sc]e|subscription|session|refresh|bearer"
_GROUP = re.compile(rf"(^|_)(passwords|secrets|cookies|({_GUARDING})_?(key|token)s)$")
_CERTAIN = re.compile(
    r"(password|passwd|passphrase|passcode|secret|authori[sz]ation)$"
    rf"|(^|_)(pwd|pw|pin|auth|bearer|cookie|credentials?|({_GUARDING})_?(key|token))$"
)
_LIKELY = re.compile(r"(token|(^|_)pass)$")
_OF_A_MODEL = re.compile(
    r"(^|_)(bos|eos|pad|unk|sep|cls|mask|stop|start|end|image|step|yes|no|good|bad|positive|negative|per|special"
    r"|first|second|last|single|forward|backward)_?(token|pass)$"
)
_IN_QUERY = re.compile(r"(^|_)(key|token|sig|signature)$")

_NO_SECRET = re.compile(r"(?i)|none|null|empty|true|false|basic|bearer|digest|oauth2?|\S+\.(json|pem|txt|ya?ml)")
_OPAQUE = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])[\w+/=.-]{16,}")
_ISSUED = re.compile(  # as the large providers write theirs
    r"\b(?:sk-|hf_|gh[pousr]_|github_pat_|xox[abp]-|AIza)(?=[\w-]*[0-9A-Z])[\w-]{20,}|\bAKIA[0-9A-Z]{16}\b"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*"
)
_SCHEME = re.compile(r"(?i)(?:(?:bearer|basic|token) +)?(.*)", re.DOTALL)
_BEARER = re.compile(r"(?i)\bbearer +(\S+)")
_USER = re.compile(r"://(?:[^/\s:@]*:(?=[^/\s@]))?([^/\s]+)@")  # its password, or the name if that is all
_PAIR = re.compile(r"""(?i)(?<![\w-])(?=([\w-]+)["']?(?:=|: +| +)["']?(?:(?:basic|bearer) +)?([^\s&;"']{1,4096}))""")
_SUSPECT = re.compile(r"(?i)pass|pw|pin\b|secret|token\b|key|auth|cookie|credential|bearer|://\S*[@?]")
_WORD = re.compile(r"(?<!\S)[^\W\d_]+[.,;!?]?(?!\S)")


def rewrite(path: ArgumentPath, value: Any, change: Callable[[ArgumentPath, Any], Any]) -> Any:
    """A copy, with `change` applied to each plain value. A list's items go by the list's name, or by a flag's."""
    if isinstance(value, dict):
        return {key: rewrite((*path, str(key)), each, change) for key, each in value.items()}
    if isinstance(value, list):
        flags = [(each,) if isinstance(each, str) and re.fullmatch(r"--[\w-]+", each) else () for each in value]
        return [rewrite((*path, *flag), each, change) for flag, each in zip([(), *flags], value, strict=False)]
    return change(path, value)


def written_out(path: ArgumentPath, value: Any) -> list[str]:
    """The credentials in a plain value, without those that are only referred to."""
    return [part for part in credentials_in(path, value) if not REFERENCE.search(part)]


def credentials_in(path: ArgumentPath, value: Any) -> list[str]:
    if isinstance(value, bool) or not isinstance(value, str | int):
        return []
    text = str(value)
    if names_credential(path[-1], text) or (text and path[1:] and _GROUP.search(_plain(path[-2]))):
        return [_SCHEME.sub(r"\1", text, count=1)]
    found = _ISSUED.findall(text)
    if _plain(path[-1]).endswith(("prompt", "instruction")):  # which may well give a password as an example
        return found
    in_words = len(_WORD.findall(text)) >= 3  # prose under another name, or a command line
    found += _USER.findall(text) + ([] if in_words else _BEARER.findall(text))
    found += [pair[2] for pair in _PAIR.finditer(text) if _is_credential_pair(pair, in_words)]
    return list(dict.fromkeys(found))


def names_credential(name: str, text: str) -> bool:
    name = _plain(name)
    if _NO_SECRET.fullmatch(text) or (name.endswith("pwd") and text.startswith("/")):
        return False
    if _CERTAIN.search(name) or _GROUP.search(name):
        return True
    if _LIKELY.search(name):  # but not eos_token, or a model's "<|im_end|>" or "Yes"
        return not _OF_A_MODEL.search(name) and len(text) > 5 and text[0] not in "<[" and not text.isdigit()
    return name.endswith("key") and bool(_OPAQUE.fullmatch(text))


def quotable(argument: str) -> str:
    """A command line's key=value, for a message. It may not even parse, so in any doubt only the key is shown."""
    suspect = _SUSPECT.search(argument) or _ISSUED.search(argument)
    return _ISSUED.sub("", re.split(r"[^\w.-]", argument.strip())[0]) if suspect else argument


def _is_credential_pair(pair: re.Match[str], in_words: bool) -> bool:
    """As in a query, a header line, a connection string or a command line."""
    name, text = pair.groups()
    sign, is_flag = pair.string[pair.end(1)], name.startswith("--")
    if not is_flag and (sign == " " or (in_words and not (name.isupper() and sign == "="))):
        return False
    in_query = pair.string.endswith(("?", "&"), 0, pair.start())
    return names_credential(name, text) or (in_query and bool(_IN_QUERY.search(_plain(name))))


def _plain(name: str) -> str:
    return "_".join(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))
