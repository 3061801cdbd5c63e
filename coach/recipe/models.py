"""What cannot go with a model in 4 bits, or with a served one."""

from coach.config.fields import Conflicts
from coach.config.schema import Recipe
from coach.recipe.recognising import is_ours
from rollout.errors import InputError

_DISTIL = (
    "To distil it, store its episodes with algorithm.name=collect --out runs/teacher. "
    "Then train a model of your own with algorithm.name=offline-sft data.train=runs/teacher model.base_url=null."
)


def four_bit_conflicts(recipe: Recipe) -> Conflicts:
    if not recipe.model.four_bit:
        return
    key, needs = ("model", "four_bit"), recipe.needs
    for name in sorted({"actor" if role == "actor" else "critic" for role in needs.trains}):
        if getattr(recipe, name).tuning == "full":
            yield key, f"4-bit weights cannot be trained. Set {name}.tuning=lora, or model.four_bit=false."
    if recipe.sglang.used:
        yield (
            key,
            "SGLang would sample from other weights than the 4-bit ones. Set sglang=null, or model.four_bit=false.",
        )


def served_conflicts(recipe: Recipe) -> Conflicts:
    if not recipe.served:
        if recipe.model.args:
            yield ("model", "args"), "these are an endpoint's options. Set model.base_url, or remove them."
        return
    key = ("model", "base_url")
    if "name" not in recipe.model.model_fields_set or is_ours(recipe.model.name):
        yield key, "the server has to be told which model. Set model.name to its name there."
    if recipe.on_steps:
        yield key, f"{recipe.algorithm.name} reads demonstrations with a model's own weights. {_DISTIL}"
    if recipe.eval.best_of > 1:
        yield ("eval", "best_of"), "a served model has no critic. Remove eval.best_of."
    if any(route.name == "local" for _, route, _ in recipe.grounder.served()):
        yield ("grounder",), "a served planner needs a served grounder. Set grounder.name=endpoint."


def refuse_training_served(recipe: Recipe) -> None:
    if recipe.served and (recipe.needs.trains or recipe.stages):
        raise InputError(f"model.base_url: a served model cannot be trained. {_DISTIL}")
    if recipe.served and (recipe.sglang.used or recipe.cluster.local_ranks * recipe.cluster.machines > 1):
        raise InputError("model.base_url: the server does all the model's work. Add sglang=null cluster=null.")
