"""Whether a recipe's rewards let a failure that is padded with approved steps outscore a success."""

from coach.schema import SSMA, Recipe, TwoChannels
from prm.llm.judges import TerminalJudge


def padding_warning(recipe: Recipe, max_steps: int) -> str | None:
    """Compares the best failure with the worst success, each of any length up to `max_steps`."""
    options = recipe.algorithm
    if isinstance(options, TwoChannels):
        low, high, gamma, failure = options.rejected, options.approved, options.dense_gamma, _best_failure(recipe)
        fix = "Bring algorithm.approved and algorithm.rejected closer to 0, or lower algorithm.dense_gamma"
    elif isinstance(options, SSMA) and options.critic and options.returns == "paper" and recipe.prm.name != "none":
        low, high, gamma, failure = 0, options.process_weight, options.gamma, 0
        fix = "Lower algorithm.process_weight, or set algorithm.returns=outcome"
    else:
        return None
    longest = max_steps if gamma == 1 else (1 - gamma**max_steps) / (1 - gamma)
    padded, success = failure + max(high, high * longest), 1 + min(low, low * longest)
    if padded < success:
        return None
    return (
        f"Under these rewards, a failure that is padded with approved steps can return {padded:.2f}, and a success as "
        f"little as {success:.2f}, so the policy may learn to stall. {fix}."
    )


def _best_failure(recipe: Recipe) -> float:
    if recipe.judge.name != "llm":
        return 0
    rewards = {**TerminalJudge.default_rewards, **recipe.judge.args.get("rewards", {})}
    return max((reward for reward in map(float, rewards.values()) if reward < 1), default=0)
