from dataclasses import replace

import numpy as np
import pytest
from helpers import phone_state, train

from coach import api
from coach.agent.acting import LoadedPolicy
from rollout import AskUser, Back, Candidate, Element, InputError


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    train(folder := tmp_path_factory.mktemp("policy") / "run", "budget.iterations=1")
    api.export(folder, folder.with_name("export"))
    return folder


def test_a_run_and_its_export_act_as_evaluation_did(run):
    episodes = list(api.read_episodes(api.evaluate(run, {"eval.episodes": 4})["stored"]))
    assert len({step.chosen.text for episode in episodes for step in episode.steps}) > 4
    forms = (lambda screen: screen.image(), lambda screen: np.asarray(screen.image()), lambda screen: screen.png())
    for policy in map(api.load_policy, (run, run.with_name("export"))):
        for episode, form in zip(episodes, (*forms, lambda screen: screen.source), strict=True):
            policy.reset()
            for step in episode.steps:
                assert policy.act(form(step.state.screen), step.state.instruction) == step.chosen.action
                assert policy.reply == step.chosen.text


def test_it_keeps_the_history_the_elements_and_the_users_answer():
    states, replies = (
        [],
        iter([Candidate("?", None), Candidate("ask", AskUser("Which?")), *[Candidate("", Back())] * 3]),
    )
    policy = LoadedPolicy(lambda turns: states.append(turns[0].state) or [(next(replies),)], True, 0)
    image, button = phone_state().screenshot, Element("button", (0, 0, 5, 5), "Go")
    assert policy.act(image, "Buy", [button]) is None and policy.act(image, "Buy", []) == AskUser("Which?")
    policy.act(image, "Buy", [vars(replace(button, text="Stop"))], answer="Tea")
    policy.act(image, "Buy", [])
    assert states[-1].instruction == "Buy\nQ: Which?\nA: Tea" and len(states[-1].history) == 3
    assert [[each.text for each in own] for own in states[-1].earlier_elements] == [["Go"], [], ["Stop"]]
    for given, problem in (
        ((image, "Buy"), "reads the screen's elements"),
        ((image, "Buy", [{"text": "Go"}]), "elements are malformed"),
        (("missing.png", "Buy", []), "no image file"),
        ((image, " ", []), "the instruction must be text"),
    ):
        with pytest.raises(InputError, match=problem):
            policy.act(*given)
    policy.reset()
    policy.act(image, "Sell", [])
    assert (states[-1].instruction, states[-1].history) == ("Sell", ())
