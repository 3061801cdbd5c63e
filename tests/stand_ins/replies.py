"""A policy that says given lines in the elements format, and the episode that it plays."""

from rollout import Candidate
from rollout.formats import load_format
from rollout.formats.base import read_action
from rollout.pool import Job, Limits, Pool

WRITE_NOTE = ('open "notes"', 'type "oat milk" into "Body"', 'type "Shopping" into "Title"', 'tap "Save"', "finish")
FORMAT = load_format("elements", {})


def play_replies(build, task, replies):
    """`build` makes the device. Each reply is parsed against the elements that it gave."""

    def actor(turns):
        said = [replies[len(turn.state.history)] for turn in turns]
        return [(Candidate(text, read_action(FORMAT, text, t.state)),) for text, t in zip(said, turns, strict=True)]

    with Pool({"device": build}, Limits(), elements=True) as pool:
        assert not pool.start()
        return pool.collect([Job(task, len(replies), actor, 0)])[0][-1]


def listing(state):
    """The lines of the prompt that tell of the screen."""
    return FORMAT.messages(state)[-1].parts[-1].partition("Screen:\n")[2].splitlines()
