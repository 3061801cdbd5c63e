"""Tries every device of a recipe before a long run: boot, its own checks, a scripted task, and latency."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from coach.checks.judges import check_judges
from coach.collection.devices import build_pool, format_needs_elements, how_to_start_workers
from coach.config.schema import Recipe
from coach.tasks.taskset import TaskSet
from rollout.actions import Action, Finish, Home
from rollout.devices.base import FREE_PLAY, SECURE_SCREEN, Checkable, Finding, Script
from rollout.errors import DeviceFault, InputError
from rollout.pool.handle import DeviceHandle
from rollout.pool.play import replay
from rollout.types import Episode, Task

TIMED_STEPS = 3

_NO_SCRIPT = Finding("scripted task", None, "the device has no task with a known solution")


def check_devices(recipe: Recipe, most_templates: int) -> dict[str, Any]:
    """The recipe's first `most_templates` are shared out among the devices, to be started and judged once each."""
    judges = check_judges(recipe)
    with build_pool(recipe.device, copies=1, elements=format_needs_elements(recipe)) as pool:
        failed = pool.start()
        findings = {name: [Finding("boot", False, str(cause))] for name, cause in failed.items()}
        if pool.templates:
            tasks = TaskSet(recipe.tasks, pool.templates)
            wanted = [Task(name, 0) for name in dict.fromkeys([*tasks.train, *tasks.eval])]
            untried = wanted[:most_templates][::-1]
            findings |= pool.on_each(lambda handle: _examine(handle, wanted, untried))
    report = {
        "passed": all(finding.passed is not False for own in (*findings.values(), judges) for finding in own),
        "devices": {name: list(map(asdict, findings[name])) for name in pool.health},
        "judges": list(map(asdict, judges)),
    }
    return report | ({"fix": fix} if (fix := how_to_start_workers(recipe.device, failed)) else {})


def describe_checks(report: dict[str, Any]) -> str:
    lines = []
    judges = [("judges", report["judges"])] if report["judges"] else []
    for name, findings in (*report["devices"].items(), *judges):
        lines.append(name)
        for finding in findings:
            verdict = {True: "ok", False: "FAILED", None: "skipped"}[finding["passed"]]
            lines.append(f"  {verdict:8}{finding['name']:16}{finding['detail']}")
    end = "Every device passed." if report["passed"] else "Repair what failed, and check again."
    return "\n".join(filter(None, [*lines, report.get("fix"), end]))


async def _examine(handle: DeviceHandle, wanted: Sequence[Task], untried: list[Task]) -> list[Finding]:
    findings = [
        Finding("boot", True, f"templates on offer: {sum(each.name != FREE_PLAY for each in handle.templates)}")
    ]
    try:
        findings += await handle.call("reset", lambda device: device.inspect() if isinstance(device, Checkable) else [])
        scripts = await handle.call("reset", lambda device: device.scripts() if isinstance(device, Checkable) else [])
        findings += [each for script in scripts for each in await _try_script(handle, script)] or [_NO_SCRIPT]
        timed = await _run(handle, scripts[0].task if scripts else wanted[0], [*[Home()] * (TIMED_STEPS - 1), Finish()])
    except (DeviceFault, InputError) as error:
        return [*findings, Finding("episode", False, str(error))]
    reset, step, judge = timed.seconds["reset"], timed.seconds["step"] / timed.device_steps, timed.seconds["judge"]
    findings.append(Finding("latency", True, f"reset {reset:.2f} s, step {step:.2f} s, judge {judge:.2f} s"))

    worked = 0
    while untried:
        episode = await replay(handle, untried.pop(), [Finish()])
        worked += episode.outcome is not None
        if episode.outcome is None:
            findings.append(Finding("template", False, f"{episode.task.template}: {episode.fault}"))
        elif episode.outcome.solved_at_reset:
            detail = f"{episode.task.template} starts solved, so it trains nothing. Mend its set-up or its check"
            findings.append(Finding("template", None, detail))
        findings += _secure_screens(handle, episode)
    detail = f"{worked} of the recipe's {len(wanted)} were started and judged here"
    return findings + [Finding("templates", True, detail)] * bool(worked)


async def _try_script(handle: DeviceHandle, script: Script) -> list[Finding]:
    episodes = [await _run(handle, script.task, actions) for actions in ([Finish()], script.actions)]
    before, after = (episode.outcome.score for episode in episodes if episode.outcome)
    detail = f"{script.task.template} scored {before:g} untouched and {after:g} solved"
    scored = Finding("scripted task", before == 0 and after >= 1, "; ".join([detail, *episodes[1].refusals]))
    return [scored, *_secure_screens(handle, episodes[1])]


def _secure_screens(handle: DeviceHandle, episode: Episode) -> list[Finding]:
    """A policy that reads elements can work there. Any other would be blind on a task's own path."""
    infos = (episode.info, *(step.info for step in episode.steps))
    if not (names := sorted({str(info[SECURE_SCREEN]) for info in infos if SECURE_SCREEN in info})):
        return []
    fix = "Its elements can be read" if handle.elements else "Use a build without FLAG_SECURE, or format.name=elements"
    detail = f"{episode.task.template} passes through {', '.join(names)}, which captures as black. {fix}"
    return [Finding("secure screen", handle.elements, detail)]


async def _run(handle: DeviceHandle, task: Task, actions: Sequence[Action]) -> Episode:
    if (episode := await replay(handle, task, actions)).outcome is None:
        raise DeviceFault(f"{task.template}: {episode.fault}")
    return episode
