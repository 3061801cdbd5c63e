"""Digests of what a task asks and how it is checked, whatever its paths, comments and layout."""

import ast
import hashlib
import json
import sys
from functools import lru_cache
from pathlib import Path


def revision(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def code_of(thing: object) -> list[str]:
    """Digests of the whole modules that define a function, or a class and its bases, since helpers count too."""
    owners = thing.__mro__ if isinstance(thing, type) else (thing,)
    modules = [sys.modules.get(getattr(owner, "__module__", "")) for owner in owners]
    names = [module for module in modules if module and module.__name__ not in sys.stdlib_module_names]
    files = dict.fromkeys(Path(getattr(module, "__file__", None) or "") for module in names)
    return [code_in(file) for file in files if file.suffix == ".py" and file.is_file()]


def code_in(file: Path) -> str:
    return _digest(file.read_bytes())


@lru_cache(maxsize=256)
def _digest(source: bytes) -> str:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return revision(ast.unparse(tree))
