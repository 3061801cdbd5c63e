"""The commands. torch is imported only once the arguments and the recipe have been read."""

import argparse
import errno
import json
import logging
import os
import shlex
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import NoReturn

from coach import api
from coach.checks.precheck import precheck
from coach.commands import check_gpu, check_prm, compare, label, record, study, view
from coach.commands.adapt import adapting_recipe, as_it_began
from coach.config.schema import Recipe
from coach.distributed.machine import check_machine, is_rank, run_ranks
from coach.distributed.stopping import stop_requests
from coach.evaluation.reporting import describe_evaluation, describe_play, describe_summary, play_report
from coach.recipe.loading import dump_recipe, load_recipe
from coach.storage.continual import describe_matrices, read_matrices
from coach.storage.inputs import ACCEPT, check_inputs
from coach.storage.resuming import continuing, keeping
from coach.storage.runs import Run
from rollout.errors import DeviceFault, InputError, JudgeError
from rollout.hiding import hide
from rollout.io.documents import plain_key
from rollout.io.paths import typed_path
from rollout.llm.meter import metering

log = logging.getLogger(__name__)

INTERRUPTED = 128 + signal.SIGINT


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    if "" not in sys.path and os.getcwd() not in sys.path:  # as with `python -m`, a recipe may name a module here
        sys.path.append(os.getcwd())
    parser, commands = build_parsers()
    if not argv or argv[0] not in commands:
        parser.parse_args(argv)  # prints the help or the mistake, and exits
    arguments = commands[argv[0]].parse_intermixed_args(argv[1:], argparse.Namespace(argv=argv))
    logging.basicConfig(format="%(message)s")
    logging.getLogger("coach").setLevel(logging.INFO)
    # TensorBoard's thread would print a traceback of a full disk, which it also raises in ours.
    threading.excepthook = lambda failed: _is_full(failed.exc_value) or threading.__excepthook__(failed)
    try:
        return arguments.command(arguments)
    except InputError as error:
        print(error, file=sys.stderr)
        return 2
    except (DeviceFault, JudgeError, OSError) as error:
        cause = "the disk is full. What was saved is intact. Free some space" if _is_full(error) else hide(str(error))
        print(f"Stopped: {cause}. Then run the same command again.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"\nInterrupted. To go on, run: {_command_line(arguments)}", file=sys.stderr)
        return INTERRUPTED


def run_module(command: str) -> NoReturn:
    sys.exit(main([command, *sys.argv[1:]]))


def _train(arguments: argparse.Namespace) -> int:
    out = arguments.out or Path("runs", Path(arguments.recipe).stem)
    recipe = keeping(Run(out), lambda kept: load_recipe(arguments.recipe, [*kept, *arguments.overrides]))
    return _train_recipe(recipe, out, arguments)


def _train_recipe(recipe: Recipe, out: Path, arguments: argparse.Namespace) -> int:
    speaks = not is_rank() or os.environ.get("LOCAL_RANK", "0") == "0"
    if not (is_rank() or arguments.dry_run):  # a dry run lists these with all the rest
        precheck(recipe, Run(out), accept=arguments.accept_changes)
        machine = check_machine(recipe.cluster, arguments.machine)
        if recipe.cluster.local_ranks * recipe.cluster.machines > 1:
            with stop_requests() as requests:
                return run_ranks(recipe.cluster, machine, arguments.argv, requests)
    if speaks:
        log.info("Checking the model and the devices.")

    from coach.checks.preflight import preflight
    from coach.training.launch import train_run

    if arguments.dry_run:
        recipe = continuing(Run(out), recipe, announce=True)
        with metering(*recipe.budget.judge_caps):
            preflight(recipe, Run(out), strict=True)
        if not arguments.accept_changes:
            check_inputs(recipe, Run(out))
        print(dump_recipe(recipe), end="")
        log.info("Everything is in place. The run would go to %s.", out)
        return 0
    with stop_requests() as requests:
        summary = train_run(recipe, out, lambda: bool(requests), arguments.accept_changes)
    if speaks and summary["finished"]:
        print("\n".join(describe_summary(summary, out)))
        if "stages" in summary:
            print("\n".join(describe_matrices(read_matrices(Run(out).continual_file))))
    elif speaks:
        print(f"Saved at iteration {summary['iteration']}. To resume, run: {_command_line(arguments)}", file=sys.stderr)
    return 0 if summary["finished"] else 128 + (requests[0] if requests else signal.SIGTERM)


def _adapt(arguments: argparse.Namespace) -> int:
    arguments.out = arguments.out or Path("runs", f"{arguments.run.resolve().name}-{plain_key(arguments.app)}")
    adapting = partial(adapting_recipe, arguments.run, arguments.app, arguments.shots, arguments.recipe)
    out = Run(arguments.out)
    recipe = keeping(out, lambda kept: adapting([*as_it_began(out), *kept, *arguments.overrides]))
    return _train_recipe(recipe, arguments.out, arguments)


def _evaluate(arguments: argparse.Namespace) -> int:
    with redirect_stdout(sys.stderr):  # a plug-in's prints must not get into the JSON
        report = api.evaluate(arguments.target, arguments.overrides, split=arguments.split)
    if report.get("resumed"):
        log.info("%d episodes are from an evaluation that was cut short.", report["resumed"])
    print(json.dumps(report) if arguments.json else "\n".join(describe_evaluation(report)))
    return 0 if report["episodes"] else 1


def _play(arguments: argparse.Namespace) -> int:
    if stray := [word for word in arguments.overrides if "=" not in word]:
        raise InputError(f'"{stray[0]:.80}" is no key.path=value. Put the whole instruction in quotes.')
    options = {name: getattr(arguments, name) for name in ("to", "task", "seed", "out")}
    with redirect_stdout(sys.stderr):
        episode = api.play(arguments.target, arguments.instruction, arguments.overrides, **options)
    report = play_report(episode, arguments.out)
    print(json.dumps(report) if arguments.json else "\n".join(describe_play(report)))
    return 1 if episode.end == "faulted" else 0


def _transfer(arguments: argparse.Namespace) -> int:
    from coach.commands.transfer import describe_transfer, measure_transfer

    with redirect_stdout(sys.stderr):
        report = measure_transfer(arguments.run, arguments.to, arguments.overrides)
    print(json.dumps(report) if arguments.json else "\n".join(describe_transfer(report)))
    return 0


def _check(arguments: argparse.Namespace) -> int:
    from coach.checks.devices import check_devices, describe_checks

    with redirect_stdout(sys.stderr):
        report = check_devices(load_recipe(arguments.recipe, arguments.overrides), max(0, arguments.templates))
    print(json.dumps(report) if arguments.json else describe_checks(report))
    return 0 if report["passed"] else 2


def _export(arguments: argparse.Namespace) -> int:
    api.export(arguments.run, arguments.folder, merge=arguments.merge, scorers=arguments.scorers)
    print(f"Exported to {arguments.folder}.")
    return 0


def _is_full(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def _command_line(arguments: argparse.Namespace) -> str:
    return shlex.join([sys.executable, "-m", f"coach.{arguments.argv[0]}", *arguments.argv[1:]])


def build_parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser(prog="coach", description="Train GUI agents with online RL.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    train = commands.add_parser("train", help="train from a recipe, or resume")
    train.add_argument("recipe", help="a YAML file, or a shipped recipe such as phone")
    train.add_argument("--out", type=typed_path, metavar="DIR", help="the run folder (default: runs/RECIPE)")
    train.set_defaults(command=_train)

    adapt = commands.add_parser("adapt", help="train an adapter on a few instances of a new app")
    adapt.add_argument("run", type=typed_path, metavar="RUN", help="a run, or one of its checkpoints")
    adapt.add_argument("--app", required=True, help="an app of the run's device that it has not trained on")
    adapt.add_argument("-k", "--shots", default="8", metavar="K", help="instances to train on (default: 8)")
    adapt.add_argument(
        "--recipe", help="take the device and the training's settings from this one (default: the run's)"
    )
    adapt.add_argument("--out", type=typed_path, metavar="DIR", help="the new run's folder (default: runs/RUN-APP)")
    adapt.set_defaults(command=_adapt)

    for command in (train, adapt):
        command.add_argument("--dry-run", action="store_true", help="check all that it needs, and train nothing")
        command.add_argument(
            ACCEPT, action="store_true", help="resume although weights, plug-ins, tasks or data changed"
        )
        command.add_argument("--machine", type=int, metavar="N", help="which of the recipe's machines this is, from 0")
        command.add_argument("--local_rank", help=argparse.SUPPRESS)  # the deepspeed launcher adds it

    evaluate = commands.add_parser("evaluate", help="measure success on held-out instances")
    evaluate.add_argument("target", metavar="RUN_OR_RECIPE", help="a run, a checkpoint, or a recipe's starting model")
    evaluate.add_argument("--split", choices=("test", "validation"), default="test", help="default: test")
    evaluate.set_defaults(command=_evaluate)

    play = commands.add_parser("play", help="give a policy one instruction, and record the episode")
    play.add_argument("target", metavar="RUN_OR_RECIPE", help="a run, a checkpoint, or a recipe's starting model")
    play.add_argument("instruction", help="what to do, in quotes")
    play.add_argument("--to", metavar="RECIPE", help="take the device from this one")
    play.add_argument("--task", metavar="TEMPLATE", help="start as this template does")
    play.add_argument("--seed", type=int, default=0, metavar="N", help="which instance of it (default: 0)")
    play.add_argument(
        "--out", type=typed_path, default=Path("runs", "played"), metavar="DIR", help="default: runs/played"
    )
    play.set_defaults(command=_play)

    transfer = commands.add_parser("transfer", help="measure how much of a run's gain holds on another device")
    transfer.add_argument("run", type=typed_path, metavar="RUN", help="a run, or one of its checkpoints")
    transfer.add_argument("--to", metavar="RECIPE", help="take the other device, its tasks and judges from this one")
    transfer.set_defaults(command=_transfer)

    check = commands.add_parser("check", help="try every device of a recipe before a long run")
    check.add_argument("recipe", help="a YAML file, or a shipped recipe such as androidworld")
    check.add_argument("--templates", type=int, default=20, metavar="N", help="how many to try (default: 20)")
    check.set_defaults(command=_check)

    for command in (evaluate, play, transfer, check):
        command.add_argument("--json", action="store_true", help="print one JSON object")
    for command in (train, adapt, evaluate, play, transfer, check):
        command.add_argument("overrides", nargs="*", default=[], metavar="key.path=value", help="changes to the recipe")

    export = commands.add_parser("export", help="write a folder for transformers or PEFT")
    export.add_argument("run", type=typed_path, metavar="RUN", help="a run, or one of its checkpoints")
    export.add_argument("folder", type=typed_path, metavar="DIR", help="a new or empty folder")
    export.add_argument("--merge", action="store_true", help="fold the adapter into the weights")
    export.add_argument("--scorers", action="store_true", help="add the critic and the learned PRM")
    export.set_defaults(command=_export)

    for name, module, purpose in (
        ("study", study, "train several recipes on several seeds, and compare them"),
        ("compare", compare, "compare runs by success per device step"),
        ("view", view, "browse a run's episodes and their scored candidates"),
        ("record", record, "demonstrate tasks in a browser page, or take over from a policy"),
        ("label", label, "make a label set from runs, demonstrations or your own file"),
        ("check_prm", check_prm, "score a PRM against a label set"),
        ("check_gpu", check_gpu, "compare our fast paths with transformers on your GPU, and time an iteration"),
    ):
        command = commands.add_parser(name, help=purpose)
        module.add_arguments(command)
        command.set_defaults(command=module.run)
    return parser, commands.choices
