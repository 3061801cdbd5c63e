"""python -m coach.study: plan, train, compare."""

import argparse
import shlex
import sys
from pathlib import Path

from coach.tables import table
from rollout.io.paths import typed_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", help="a YAML file, or a shipped study such as sssa-vs-ssma")
    parser.add_argument(
        "overrides",
        nargs="*",
        default=[],
        metavar="key.path=value",
        help="changes to seeds, resources, per_run or compare, or else to every arm's recipe",
    )
    parser.add_argument(
        "--out", type=typed_path, metavar="DIR", help="holds ARM/seed-N for each run (default: runs/STUDY)"
    )
    parser.add_argument("--arms", metavar="A,B", help="run and compare only these")
    parser.add_argument("--dry-run", action="store_true", help="check the study and list its runs, and train nothing")


def run(arguments: argparse.Namespace) -> int:
    from coach.comparison.wording import plural
    from coach.storage.comparisons import write_options
    from coach.studies.plan import plan_study, remarks
    from coach.studies.progress import describe_resources
    from coach.studies.runner import claim, run_queue
    from coach.studies.studyfile import find_study

    path = find_study(arguments.study)
    out = arguments.out or Path("runs", path.stem)
    plan = plan_study(path, arguments.overrides, out, arguments.arms)
    _tell(f"{plural(len(plan.trials), 'run')} in {out}, on {describe_resources(plan.resources)}.", *remarks(plan))
    if arguments.dry_run:
        print("\n".join(table([(trial.name, trial.state()) for trial in plan.trials], "left", indent="")))
        return 0

    again = shlex.join([sys.executable, "-m", "coach.study", *arguments.argv[1:]])
    with claim(out):
        write_options(out, plan.options)
        result = run_queue(plan)
        count = f"{len(result.finished)} of {len(plan.trials)} runs are finished."
        if result.signals:
            _tell(*result.failures, f"{count} To resume, run: {again}")
            return 128 + result.signals[0]
        try:
            if result.finished:
                from coach.commands.compare import report

                options = plan.options
                if options.subject and all(trial.arm != options.subject for trial in result.finished):
                    _tell(f"No run of the subject, {options.subject}, is here, so the other arms are compared alone.")
                    options = options.model_copy(update={"subject": None})
                print(report([trial.run.folder for trial in result.finished], out, options), flush=True)
                _tell(f"The curves are in {out / 'comparison.html'}.")
        finally:  # last, where they are seen, and even if there is too little to compare
            if result.failures:
                _tell(*result.failures, f"{count} To try the others again, run: {again}")
    return 1 if result.failures else 0


def _tell(*lines: str) -> None:
    print(*lines, sep="\n", file=sys.stderr)
