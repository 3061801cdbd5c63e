"""Trains a PRM, and pretrains the critic, on label sets."""

from collections.abc import Sequence
from functools import partial

import torch

from coach.algorithms.base import Algorithm, Update
from coach.algorithms.config import OfflinePRMConfig
from coach.datasets.labels import LabelBatch
from prm.labels import GOOD
from prm.learned import fit_calibration, prm_loss
from prm.quality import agreement
from rollout.types import LabelledGroup, Metrics


class OfflinePRM(Algorithm[OfflinePRMConfig]):
    def update(self, batch: LabelBatch, iteration: int) -> Update:
        seed, good_share = self.seed(iteration - 1), batch.good_share if self.config.balance else None
        loss = partial(prm_loss, self.agent.scorers["prm"], good_share=good_share)
        metrics = self.agent.learners["prm"].fit(batch.train, loss, seed)
        if self.config.critic:
            metrics |= self.critic.pretrain(batch.train, seed)
        if batch.validation:
            last = iteration == self.recipe.budget.iterations
            metrics |= self._validate(batch.validation, calibrate=last and self.config.calibrate)
        return Update(metrics | {"prm/labels": sum(len(group.labels) for group in batch.train)})

    def _validate(self, groups: Sequence[LabelledGroup], calibrate: bool) -> Metrics:
        logits, optimizer = torch.cat(self.agent.score("prm", groups)), self.agent.learners["prm"].optimizer
        labels = torch.tensor([label for group in groups for label in group.labels])
        if calibrate:  # folded into the head, so that every user of the PRM gets it
            scale, shift = fit_calibration(logits, labels)
            head = {name: value for name, value in optimizer.read_weights() if name.startswith("head.")}
            optimizer.write_weights(
                {"head.weight": head["head.weight"] * scale, "head.bias": head["head.bias"] * scale + shift}
            )
            logits = logits * scale + shift
        report = agreement(logits.sigmoid().double().numpy(), labels.numpy() >= GOOD)
        return {f"validation/{name}": value for name, value in report.items()}
