"""Puts a task's values into a shell command so that they stay text. Where that cannot be done, it refuses.

Each {name} becomes one marker character. The command is then read as a shell would, to learn what surrounds it.
"""

import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial

from rollout.devices.taskfile import BLANK

_FIRST_MARKER, _MARKERS = 0xD800, 2048  # surrogates, which no real text holds
_MARKER = re.compile("[\ud800-\udfff]")
_UNSENDABLE = re.compile("[\0\ud800-\udfff]")
_UNKNOWN = "\0"  # stands for what an expansion gives
_PLAIN = re.compile(r"[\w@%+=:,./-]+")
_SHELLS = ("sh", "mksh", "ash", "dash", "bash", "zsh", "su")
_EVALUATORS = ("eval", "trap", "alias", "let", "watch", "source", ".")
_BEFORE_A_PROGRAM = ("if", "then", "elif", "else", "while", "until", "do", "!", "{", "command", "time")
_REDIRECTION = re.compile(r"\d*(<<<|[<>]&|>[>|]|<>|>|<(?!<))[ \t]*")
_COMPARISONS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")  # Android's shell evaluates their operands
_VARIABLE = re.compile(r"\$(\w+|[@*#?$!-])")
_BRACES = re.compile(r"""\$\{[^{}'"`\\$]*\}|\$\(\([^()'"`\\]*\)\)""")
_BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*+)`", re.S)
_DOCUMENT = re.compile(r"""<<(-?)[ \t]*(\\?)(['"]?)([\w.-]+)\3(?=[\s;&|<>)]|$)""")

Escape = Callable[[str], str]


class UnsafeValue(ValueError):
    """Its message never holds the value, which may be a secret."""


def fill_command(command: str, values: Mapping[str, str]) -> str:
    """Replaces {name} for the names in `values`. Other braces, such as awk's, stay."""
    marked, names, escapes = _plan(command, frozenset(values))

    def filled(marker: re.Match[str]) -> str:
        name = names[ord(marker[0]) - _FIRST_MARKER]
        value = values[name]
        try:
            if _UNSENDABLE.search(value):
                raise UnsafeValue("with a NUL or half a character in it. Remove that")
            for escape in escapes[marker[0]]:
                value = escape(value)
        except UnsafeValue as error:
            raise UnsafeValue(f"{{{name}}} cannot be kept as text {error}") from None
        return value

    return _MARKER.sub(filled, marked)


@lru_cache(maxsize=256)
def _plan(command: str, known: frozenset[str]) -> tuple[str, list[str], dict[str, list[Escape]]]:
    names: list[str] = []

    def mark(blank: re.Match[str]) -> str:
        if blank[1] not in known:
            return blank[0]
        if len(names) == _MARKERS:
            raise UnsafeValue(f"a command is past the limit of {_MARKERS:,} values. Split it")
        names.append(blank[1])
        return chr(_FIRST_MARKER + len(names) - 1)

    if _UNSENDABLE.search(command):
        raise UnsafeValue("a command holds a NUL or half a character. Remove that")
    marked = BLANK.sub(mark, command)
    escapes: dict[str, list[Escape]] = defaultdict(list)
    try:
        if names:
            _Reader(marked, escapes).commands()
    except (_Opaque, RecursionError) as error:
        where = str(error) if isinstance(error, _Opaque) else "in a command that is nested so deeply"
        escapes = defaultdict(lambda: [partial(_only_plain, where)])
    return marked, names, escapes


class _Opaque(Exception):
    """There is no telling where any value of this command ends up."""


@dataclass
class _Reader:
    text: str
    escapes: dict[str, list[Escape]]  # by marker, innermost first
    at: int = 0
    documents: list[re.Match[str]] = field(default_factory=list)  # whose bodies follow this line

    def commands(self, nested: bool = False) -> None:
        """Reads to the end, or past the parenthesis that closes a nested list."""
        words: list[str] = []
        while self.at < len(self.text):
            letter = self.text[self.at]
            if letter == "#":
                self._add(self._line(), lambda value: "")
            elif redirection := _REDIRECTION.match(self.text, self.at):
                self.at = redirection.end()
                self._word()  # its target is no argument
            elif self._take("\\\n"):
                continue
            elif self.text.startswith("<<", self.at):
                self.documents.append(self._match(_DOCUMENT, "beside such a here-document"))
            elif self.text.startswith("((", self.at):
                raise _Opaque("beside ((...))")
            elif letter in " \t":
                self.at += 1
            elif letter in ";&|\n()":
                self.at += 1
                self._end_command(words, nested)
                words = []
                if letter == ")" and nested:
                    return
                if letter == "(":
                    self.commands(nested=True)
                while letter == "\n" and self.documents:
                    self._document(self.documents.pop(0))
            else:
                words.append(self._word())
        self._end_command(words, nested)

    def _word(self) -> str:
        """Returns it without its quotes, as its program gets it."""
        word = ""
        while (letter := self.text[self.at : self.at + 1]) and letter not in " \t\n;&|()<>":
            if letter in "$`":
                word += self._expansion(quoted=False)
                continue
            self.at += 1
            if letter == "'":
                inside, closed, _ = self.text[self.at :].partition("'")
                if not closed:
                    raise _Opaque("after a quote that is never closed")
                self.at += len(inside) + 1
                word += self._add(inside, lambda value: value.replace("'", "'\\''"))
            elif letter == '"':
                word += self._expanded('"', lambda value: f'"{_quote(value)}"')
            elif letter == "\\":
                word += self._escaped()
            else:  # touching anything else, a bare value could become part of a name or of a redirection
                alone = not word and not self.text[self.at : self.at + 1].strip()
                word += self._add(letter, shlex.quote if alone else _quote)
        return word

    def _expanded(self, end: str, escape: Escape) -> str:
        """Text in double quotes, or with no `end`, the body of a here-document."""
        text = ""
        while (letter := self.text[self.at : self.at + 1]) != end:
            if not letter:
                raise _Opaque("after a quote that is never closed")
            if letter in "$`":
                text += self._expansion(quoted=True)
                continue
            self.at += 1
            if letter == "\\":
                following = self._escaped()
                text += following if following in '$`"\\' else letter + following
            else:
                text += self._add(letter, escape)
        self.at += len(end)
        return text

    def _escaped(self) -> str:
        self.at += 1
        return self._add(self.text[self.at - 1 : self.at], partial(_only_plain, "after a backslash")).strip("\n")

    def _expansion(self, quoted: bool) -> str:
        if self.text.startswith(("${", "$(("), self.at):
            where = "with ${...} or $((...))"
            self._add(self._match(_BRACES, where)[0], partial(_only_plain, where))
        elif self._take("$("):
            self.commands(nested=True)
        elif self.text[self.at] == "`":
            inside = self._match(_BACKTICKS, "after a backtick that is never closed")[1]
            _Reader(re.sub(r'\\([\\`$"])' if quoted else r"\\([\\`$])", r"\1", inside), self.escapes).commands()
            self._add(inside, partial(_backslashed, "\\`"))
        elif self.text.startswith("$[", self.at) or (not quoted and self.text.startswith("$'", self.at)):
            raise _Opaque("beside $'...' or $[...]")
        elif variable := _VARIABLE.match(self.text, self.at):
            self.at = variable.end()
        else:
            self.at += 1
            return "$"
        return _UNKNOWN

    def _document(self, opening: re.Match[str]) -> None:
        strips, literal, end = opening[1], opening[2] or opening[3], opening[4]
        lines = []
        while self.at < len(self.text):
            line = self._line().lstrip("\t" if strips else "")
            self.at += 1
            if line == end:
                break
            if not literal and re.search(r"\\$|\$\w+[\ud800-\udfff]", line):
                raise _Opaque("in a here-document with a joined line, or straight after a variable")
            could_end = all(part in end for part in _MARKER.split(line))
            lines.append(self._add(line, partial(_within_a_line, end if could_end else None)))
        if not literal:
            _Reader("\n".join(lines), self.escapes)._expanded("", partial(_backslashed, "\\`$"))

    def _end_command(self, words: list[str], nested: bool) -> None:
        """Some programs read their arguments as code, after the quotes are gone."""
        first = next((word for word in words if word not in _BEFORE_A_PROGRAM and "=" not in word), "")
        if first in _EVALUATORS or (first == "case" and nested):  # a pattern's ")" would seem to end the list
            raise _Opaque(f'in a command with "{first}"')
        read_to = 0
        for index, word in enumerate(words):
            if word in _COMPARISONS:
                self._add("".join(words[max(index - 1, 0) : index + 2]), partial(_only_plain, f"beside {word}"), True)
            if index >= read_to and (program := word.rpartition("/")[2]) in _SHELLS:
                read_to = index + 1 + self._script(program, words[index + 1 :])

    def _script(self, shell: str, arguments: list[str]) -> int:
        """Returns how many of the arguments it has accounted for."""
        flag = next((i for i, word in enumerate(arguments) if re.fullmatch(r"-[a-z]*c[a-z]*|--command", word)), None)
        if shell == "su" and len(arguments) > 1 and not any(word.startswith("-") for word in arguments[:2]):
            return 0  # su USER PROGRAM starts no shell
        if arguments and arguments[0].endswith(".sh"):
            return 1
        given = [] if flag is None else arguments[flag + 1 :]
        # su -c joins all that follows, while a shell takes the rest as $0, $1 and so on.
        if not given or given[0].startswith(("-", "+")) or _UNKNOWN in given[0] or (shell == "su" and given[1:]):
            raise _Opaque(f"where {shell} runs anything but one fixed script after -c")
        inner: dict[str, list[Escape]] = defaultdict(list)
        _Reader(given[0], inner).commands()
        for marker, escapes in inner.items():
            self.escapes[marker][:0] = escapes
        return len(arguments) - len(given[2:])

    def _add(self, text: str, escape: Escape, first: bool = False) -> str:
        for marker in _MARKER.findall(text):
            self.escapes[marker].insert(0 if first else len(self.escapes[marker]), escape)
        return text

    def _take(self, start: str) -> bool:
        found = self.text.startswith(start, self.at)
        self.at += len(start) * found
        return found

    def _match(self, pattern: re.Pattern[str], otherwise: str) -> re.Match[str]:
        if not (found := pattern.match(self.text, self.at)):
            raise _Opaque(otherwise)
        self.at = found.end()
        return found

    def _line(self) -> str:
        start, end = self.at, self.text.find("\n", self.at)
        self.at = len(self.text) if end < 0 else end
        return self.text[start : self.at]


def _quote(value: str) -> str:
    return "'" + value.replace("'", "'\\''") + "'"


def _backslashed(letters: str, value: str) -> str:
    return "".join("\\" + letter if letter in letters else letter for letter in value)


def _only_plain(where: str, value: str) -> str:
    if not _PLAIN.fullmatch(value):
        raise UnsafeValue(f"{where}. Rewrite the command, or use only letters, digits and _@%+=:,./- in the value")
    return value


def _within_a_line(end: str | None, value: str) -> str:
    if "\n" in value or value.startswith("\t") or (end and value and value in end):
        raise UnsafeValue("in a here-document, whose lines it would break or end. Use printf %s in its place")
    return value
