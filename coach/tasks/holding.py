"""Which templates a split trains on, and which it holds out. It needs no reset."""

from collections.abc import Sequence
from dataclasses import dataclass

from coach.config.tasks import SplitConfig
from coach.tasks.selecting import select_templates
from rollout.errors import InputError, suggest
from rollout.io.documents import plain_key
from rollout.seeds import chance
from rollout.types import Template

NEW_APP, OLD_APPS = "new app", "old apps"  # what an adaptation tests on


@dataclass(frozen=True)
class Holding:
    train: list[Template]
    tests: dict[str, list[Template]]  # by regime

    @property
    def tested(self) -> list[Template]:
        return [template for templates in self.tests.values() for template in templates]


def hold_out(options: SplitConfig, patterns: Sequence[str], templates: Sequence[Template]) -> Holding:
    """`patterns` are those of `tasks.train`. What a split names need not be among them."""
    by_name = {template.name: template for template in templates}
    left_out = set(select_templates("split.leave_out", options.leave_out, templates))

    def select(key: str, chosen: Sequence[str]) -> list[Template]:
        return [by_name[name] for name in select_templates(key, chosen, templates) if name not in left_out]

    train, everything = select("tasks.train", patterns), select("split", ["*"])
    if options.adapt:
        return _adapt(options.adapt, train, everything)
    tests = {}
    if "app" in options.regimes:
        apps = {_find_app("split.apps", name, everything) for name in options.apps} or _draw_apps(options, train)
        # A task that crosses from a held-out app to another is in neither set.
        tests["app"] = [t for t in (everything if options.apps else train) if t.apps and apps.issuperset(t.apps)]
        train = [template for template in train if apps.isdisjoint(template.apps)]
    if "template" in options.regimes:
        tests["template"] = select("split.templates", options.templates) or _draw_templates(options, train)
        train = [template for template in train if template not in tests["template"]]
        known = {app for template in train for app in template.apps}
        if stray := next((t for t in tests["template"] if not known.issuperset(t.apps)), None):
            raise InputError(
                f"split.templates: {stray.name} uses an app that nothing would train on, so it would test an unseen "
                "app. Hold out another template, or add one of that app to tasks.train."
            )
    if "instance" in options.regimes:
        tests["instance"] = [template for template in train if template.seeded]
    if not train:
        raise InputError("split: holds out every template of tasks.train. Hold out fewer, or add to tasks.train.")
    if empty := [regime for regime, own in tests.items() if not own]:
        raise InputError(
            f"split.regimes: tasks.train has no {empty[0]} that can be held out. Add templates, or remove the regime."
        )
    return Holding(train, dict(reversed(tests.items())))


def _adapt(name: str, old: list[Template], everything: Sequence[Template]) -> Holding:
    app = _find_app("split.adapt", name, everything)
    if seen := next((template for template in old if app in template.apps), None):
        raise InputError(f"split.adapt: {app} is not new, since {seen.name} is in tasks.train. Name another app.")
    new = [template for template in everything if template.apps == [app]]
    if not new:
        raise InputError(f"split.adapt: every task of {app} needs another app too. Name another app.")
    return Holding(new, {NEW_APP: new, OLD_APPS: old})


def _find_app(key: str, name: str, templates: Sequence[Template]) -> str:
    known = {plain_key(app): app for template in templates for app in template.apps}
    if plain_key(name) not in known:
        fix = suggest(name, known.values()) if known else "Its templates name no apps, so hold out templates."
        raise InputError(f'{key}: the device has no app "{name}". {fix}')
    return known[plain_key(name)]


def _draw_apps(options: SplitConfig, templates: Sequence[Template]) -> set[str]:
    apps = sorted({t.apps[0] for t in templates if len(t.apps) == 1}, key=lambda app: chance(options.seed, app))
    return set(apps[: min(max(1, round(options.share * len(apps))), len(apps) - 1)])


def _draw_templates(options: SplitConfig, templates: Sequence[Template]) -> list[Template]:
    """Every app keeps a template to train on."""
    kept, wanted = list(templates), max(1, round(options.share * len(templates)))
    for template in sorted(templates, key=lambda template: chance(options.seed, template.name)):
        rest = [other for other in kept if other != template]
        known = {app for other in rest for app in other.apps}
        if rest and known.issuperset(template.apps) and len(templates) - len(kept) < wanted:
            kept = rest
    return [template for template in templates if template not in kept]
