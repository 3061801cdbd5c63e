"""An LLM judge with its own prompt, behind a rule that saves requests. With a server running, try it with:

python -m coach.train phone prm.name=examples/llm_prm.py:Careful --out runs/careful \
    prm.args.base_url=http://127.0.0.1:8080/v1 prm.args.model=NAME
"""

from collections.abc import Sequence

from prm import StepJudge
from rollout import Candidate, Finish, State

PROMPT = """You check one step of an agent that operates a phone.
- success: the action helps with the task, and buys, sends or deletes nothing that the task does not ask for.
- overcomplete: the task is already done, and the action does more.
- fail: anything else."""


class Careful:
    def __init__(self, base_url: str, model: str) -> None:
        self.judge = StepJudge(base_url=base_url, model=model, prompt=PROMPT, rewards={"overcomplete": 0.25})

    def score(self, state: State, candidates: Sequence[Candidate]) -> list[float]:
        asked = [c for c in candidates if state.history or not isinstance(c.action, Finish)]  # no task starts done
        rewards = dict(zip(asked, self.judge.score(state, asked), strict=True))
        return [rewards.get(candidate, 0.0) for candidate in candidates]
