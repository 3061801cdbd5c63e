"""Runs a task's scripts and checks in the page. Values go in as data, and never as code."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from rollout.devices.browser.taskfile import Check
from rollout.devices.taskfile import fill
from rollout.errors import DeviceFault

_TEXTS = """selector => [...document.querySelectorAll(selector)]
    .filter(each => each.checkVisibility({visibilityProperty: true}))
    .map(each => each.matches("input, textarea, select") ? each.value : each.innerText ?? each.textContent)"""


def run_script(page: Any, body: str, values: Mapping[str, str], place: str) -> Any:
    return _evaluate(page, f"async values => {{\n{body}\n}}", dict(values), place)


def passes(check: Check, page: Any, values: Mapping[str, str], answer: str, place: str) -> bool:
    if check.answer:
        found = check.is_answered(answer, values)
    elif check.url:
        found = fill(check.url, values) in unquote(page.url)
    elif check.element:
        found = any(check.accepts(text.strip(), values) for text in _evaluate(page, _TEXTS, check.element, place))
    else:
        given = run_script(page, f"return (\n{str(check.js).rstrip().removesuffix(';')}\n)", values, place)
        text = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False, default=str)
        found = check.accepts(text, values) if check.tests else given not in (None, False, "") and given == given
    return found != check.negate


def _evaluate(page: Any, function: str, argument: object, place: str) -> Any:
    from playwright.sync_api import Error

    try:
        return page.evaluate(function, argument)
    except Error as error:
        cause = str(error).splitlines()[0].removeprefix("Page.evaluate: ")
        raise DeviceFault(f"{place} failed: {cause}. Correct it in the task file") from None
