"""A tree of Android views, written as uiautomator and AndroidWorld's accessibility service give it."""

from dataclasses import dataclass, field
from types import SimpleNamespace
from xml.sax.saxutils import quoteattr

FLAGS = ("checkable", "checked", "clickable", "focused", "scrollable", "long-clickable", "password", "selected")
APPLICATION, KEYBOARD, SYSTEM = 1, 2, 3  # kinds of window


@dataclass
class View:
    kind: str
    bounds: tuple
    text: str = ""
    description: str = ""
    hint: str = ""
    flags: str = ""  # with spaces between: those of FLAGS, and disabled or hidden
    children: list = field(default_factory=list)

    def has(self, flag):
        return flag in self.flags.split()


def write_dump(root, package="app", rotation=0):
    def node(view):
        attributes = {"index": 0, "text": view.text, "resource-id": "", "class": f"android.widget.{view.kind}"}
        attributes |= {"package": package, "content-desc": view.description, "hint": view.hint}
        attributes |= {flag: str(view.has(flag)).lower() for flag in FLAGS}
        attributes |= {
            "enabled": str(not view.has("disabled")).lower(),
            "bounds": "[{},{}][{},{}]".format(*view.bounds),
        }
        written = " ".join(f"{key}={quoteattr(str(value))}" for key, value in attributes.items())
        return f"<node {written}>{''.join([node(child) for child in view.children if not child.has('hidden')])}</node>"

    return f'<?xml version="1.0" encoding="UTF-8"?><hierarchy rotation="{rotation}">{node(root)}</hierarchy>'


def write_forest(app, *above):
    """`above` holds further windows, each a kind and a root. An app of None is a window that has no root yet."""
    windows = [
        {
            **{"layer": layer, "window_type": kind, "is_active": kind == APPLICATION},
            "bounds_in_screen": _rect(root.bounds if root else (0, 0, 0, 0)),
            "tree": {"nodes": _records(root) if root else []},
        }
        for layer, (kind, root) in enumerate([(APPLICATION, app), *above])
    ]
    return {"windows": windows}


def as_message(value):
    if isinstance(value, dict):
        return SimpleNamespace(**{key: as_message(each) for key, each in value.items()})
    return list(map(as_message, value)) if isinstance(value, list) else value


def _records(root):
    views, records = [root], []
    for number, view in enumerate(views):  # level by level, as the list grows
        record = {"unique_id": number, "child_ids": list(range(len(views), len(views) + len(view.children)))}
        record |= {"class_name": f"android.widget.{view.kind}", "bounds_in_screen": _rect(view.bounds)}
        record |= {"text": view.text, "content_description": view.description, "hint_text": view.hint}
        record |= {f"is_{flag.replace('-', '_')}": view.has(flag) for flag in FLAGS}
        record |= {"is_enabled": not view.has("disabled"), "is_visible_to_user": not view.has("hidden")}
        records.append(record | {"is_editable": view.kind == "EditText"})
        views += view.children
    return records


def _rect(bounds):
    return dict(zip(("left", "top", "right", "bottom"), bounds, strict=True))
