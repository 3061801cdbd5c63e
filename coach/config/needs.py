"""What an algorithm declares about itself. The rest of the trainer reads this, and never asks which one it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class DemonstratedSteps:
    steps: int  # per iteration
    replay: int  # episodes that are kept from each earlier stage
    replay_share: float


@dataclass(frozen=True)
class LabelledEpisodes:
    folders: Sequence[str]
    episodes: int  # per iteration
    validation: bool  # whether it cannot do without a validation split


@dataclass(frozen=True)
class QRanking:
    """How candidates are ranked with a Q-critic, so that an audit can rank them alike."""

    gamma: float
    prm_weight: float
    invalid_score: float
    process_rewards: bool  # whether Q includes them


@dataclass(frozen=True)
class Needs:
    trains: tuple[str, ...] = ("actor",)  # the roles that get an optimizer
    offline: DemonstratedSteps | LabelledEpisodes | None = None  # what it learns from, in place of playing episodes
    online_rl: bool = False  # it learns from rewards, so it gets the PRM and a reference, and may collect ahead
    probes: bool = False  # it has the probes whatever the PRM, and the online one unless another is named
    since: int = 1  # the version of checkpoints from which it has learnt as it does now

    candidates: int = 1  # per screen
    group: int = 1  # episodes per task
    replay_window: int = 0  # past iterations that must stay on disk
    old_actions: bool = False  # whether the actor learns from actions that earlier policies sampled
    teacher: Literal["demonstrations", "step labels"] | None = None  # what the device must give
    guesses: bool = False  # whether those demonstrations are guessed
    sglang: bool = True  # whether servers may sample for it

    prm_scores: bool = False
    prm_reviews: bool = False
    prm_in_warmup: bool = False  # whether the PRM is asked while only the critic learns

    ranking: QRanking | None = None
    neighbours: bool = False  # whether the critic has a head that reads them
    fresh_scorers: bool = False  # whether to ignore a critic and a PRM that come with the model
    values_screens: bool = False  # its critic is shown no reply, so it has to read the prompt itself
    actor_rides: bool = False  # whether a reply-only actor may learn in the pass in which the probes read
    trains_vision: bool = False
    own_gradients: int = 0  # how many it holds beside the optimizer's

    def warms_up(self, iteration: int, warmup: int) -> bool:
        """Whether only the critic learns."""
        return "critic" in self.trains and iteration <= warmup
