"""An algorithm chooses what to do on each screen, and turns each batch into updates. `registry` lists them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from coach.algorithms.custom import Toolkit
    from coach.algorithms.objectives import leave_one_out

__all__ = ["Toolkit", "leave_one_out"]


def __getattr__(name: str) -> Any:
    """These two need torch, and reading a recipe must not wait for that."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{'custom' if name == 'Toolkit' else 'objectives'}"), name)
