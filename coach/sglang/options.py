"""The recipe's `sglang` section."""

from pydantic import Field

from coach.fields import Names, Numbers, Section


class SGLang(Section):
    addresses: Names = Field([], max_length=256, description="URLs of running servers to sample on.")
    gpus: Numbers = Field([], max_length=64, description="Or, on each machine, start one server on each of these.")
    memory_share: float = Field(0.85, gt=0, lt=1, description="Of its GPU, for a server that the run starts.")

    @property
    def used(self) -> bool:
        return bool(self.addresses or self.gpus)
