"""When a device is set aside, for how long, and when it counts as gone."""

from dataclasses import dataclass

STRIKES = 3  # faults in a row that put a device in quarantine
GONE_AFTER = 3  # trials in a row that it fails there. It is still tried while any other device works
MAX_DOUBLINGS = 3


@dataclass
class Health:
    faults: int = 0
    cause: Exception | str = ""
    strikes: int = 0
    failed_trials: int = 0

    @property
    def quarantined(self) -> bool:
        return self.strikes >= STRIKES

    @property
    def gone(self) -> bool:
        return self.failed_trials >= GONE_AFTER

    def wait(self, first: float) -> float:
        return first * 2 ** min(self.failed_trials, MAX_DOUBLINGS)

    def failed(self, cause: Exception | str, strikes: int = 1) -> None:
        self.failed_trials += self.quarantined
        self.faults, self.cause, self.strikes = self.faults + 1, cause, self.strikes + strikes

    def worked(self) -> None:
        self.strikes = self.failed_trials = 0
