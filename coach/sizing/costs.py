"""One GPU's seconds for each kind of work on one screen, as a mean over an episode's steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from coach.config.schema import Recipe
from coach.sizing import arithmetic
from coach.sizing.memory import number_width
from coach.sizing.rates import Rates
from coach.sizing.roles import is_reply_only, scoring_roles, settings
from coach.sizing.shape import Shape
from coach.sizing.weights import count_ranks
from coach.sizing.workload import Workload


@dataclass(frozen=True)
class ScreenCosts:
    recipe: Recipe
    shape: Shape
    episode: Sequence[Workload]
    rates: Rates
    on_gpu: bool

    def vision(self) -> float:
        """Only the screen's own screenshot is new."""
        return self._mean(lambda work: arithmetic.vision_flops(self.shape, work) * bool(work.screenshots))

    def sampling(self, replies: int, together: float) -> float:
        shape, width = self.shape, number_width(self.recipe, self.on_gpu)
        together = max(1, together) if shape.own_layers else 1
        read = fmean(arithmetic.decoding_bytes(shape, work, replies, together, width) for work in self.episode)
        return self._prompt() + max(read / self.rates.bandwidth, self._replies(replies))

    def scoring(self) -> float:
        """Roles that act on replies alone share a pass."""
        recipe, roles = self.recipe, scoring_roles(self.recipe)
        shared = [role for role in roles if is_reply_only(recipe, self.shape, role)]
        replies = recipe.needs.candidates
        prompts = bool(shared) + (len(roles) - len(shared)) * self._readings(replies)
        return prompts * self._prompt() + len(roles) * self._replies(replies)

    def training(self, role: str) -> float:
        recipe, options = self.recipe, settings(self.recipe, role)
        executed = role == "critic" and recipe.needs.online_rl
        imitates = role == "actor" and not recipe.needs.sglang  # one reply, which it did not sample
        replies = 1 if executed or imitates else recipe.needs.candidates
        passes = arithmetic.training_passes(options.tuning == "full", recipe.model.recomputes(self.on_gpu))
        if is_reply_only(recipe, self.shape, role):
            rides = (
                recipe.actor_may_ride and count_ranks(recipe) == 1 and is_reply_only(recipe, self.shape, "reference")
            )
            prompts = (options.epochs - rides) * self._prompt()
        else:
            prompts = options.epochs * self._readings(replies) * self._prompt(*passes)
        return prompts + options.epochs * self._replies(replies, *passes)

    def _readings(self, replies: int) -> int:
        """transformers' own passes read the prompt again for each reply."""
        return 1 if self.shape.own_layers else replies

    def _prompt(self, *passes: float) -> float:
        return self._mean(lambda work: arithmetic.prompt_flops(self.shape, work, *passes))

    def _replies(self, replies: int, *passes: float) -> float:
        return self._mean(lambda work: arithmetic.reply_flops(self.shape, work, replies, *passes))

    def _mean(self, flops: Callable[[Workload], float]) -> float:
        return fmean(map(flops, self.episode)) / self.rates.flops
