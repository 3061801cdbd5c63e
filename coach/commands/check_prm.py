"""The arguments of `coach check_prm`."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from itertools import islice

from coach.labelling.models import Models
from coach.labelling.settings import prm_keys, refuse_unused
from prm.labels import SPLITS, LabelSet, read_labels
from rollout.errors import InputError
from rollout.io.paths import typed_path
from rollout.llm.meter import describe_usage

WORST = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("labels", type=typed_path, metavar="LABELS", help="a folder that coach.label wrote")
    add("overrides", nargs="*", default=[], metavar="key.path=value", help="such as prm.name=my.py:Mine")
    add("--using", metavar="RUN_OR_RECIPE", help="check the PRM that it trained or uses")
    add("--split", type=str.lower, choices=(*SPLITS, "all"), default="test", help="default: test")
    add("--episodes", type=int, metavar="N", help="only the first N, for a PRM that is slow or costs money")
    add("--mistakes", type=typed_path, metavar="FILE.png", help=f"draw the {WORST} worst mistakes")
    add("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> int:
    from coach.labelling.checking import describe_report, measure_prm  # numpy, which every command would wait for
    from coach.labelling.pictures import check_place, draw_mistakes

    labels, split = LabelSet(arguments.labels), arguments.split
    if not sum(labels.count(name) for name in SPLITS if split in (name, "all")):
        raise InputError(
            f"--split {split}: {arguments.labels} has no labels there. Label more tasks, or use --split all."
        )
    if arguments.episodes is not None and arguments.episodes < 1:
        raise InputError(f"--episodes {arguments.episodes}: would check nothing. Give 1 or more.")
    if arguments.mistakes:
        check_place(arguments.mistakes)
    episodes = islice(read_labels(arguments.labels, None if split == "all" else split), arguments.episodes)
    with redirect_stdout(sys.stderr), Models(arguments.using, arguments.overrides) as models:
        if models.recipe.prm.members:  # otherwise that is the mistake to name
            refuse_unused(arguments.overrides, prm_keys(models.recipe), "a check of this PRM")
        report, mistakes = measure_prm(models, episodes, WORST)
    report |= {"split": split, "judge_usage": models.meter.read()}
    print(json.dumps(report) if arguments.json else describe_report(report))
    if report["judge_usage"] and not arguments.json:
        print(f"  judges        {describe_usage(report['judge_usage'])}")
    if arguments.mistakes:
        if mistakes:
            draw_mistakes(mistakes, arguments.mistakes)
        print(
            f"The worst mistakes are in {arguments.mistakes}." if mistakes else "No mistake to draw.", file=sys.stderr
        )
    return 0
