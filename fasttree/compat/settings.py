"""Another library's parameters, each of which is honoured or refused by name."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

LEAST_RATE = 1e-300  # stands for XGBoost's rate of 0


class Settings:
    """The parameters that are set, by their main names. Each must be taken, or it is refused in the end."""

    def __init__(
        self,
        owner: str,
        given: dict[str, Any],
        defaults: dict[str, Any],
        aliases: dict[str, str] | None = None,
        choose: Callable[[str, list[str]], str] = lambda name, spellings: max(spellings),
    ) -> None:
        """`aliases` gives each main name's other spellings, and `choose` the one that wins among several."""
        self.owner = owner
        self.given = given
        main_names = {alias: name for name, others in (aliases or {}).items() for alias in others.split()}
        found: dict[str, list[str]] = {}
        for spelling, value in given.items():
            if value is not None or defaults.get(spelling) is not None:
                found.setdefault(main_names.get(spelling, spelling), []).append(spelling)
        self.spellings = {name: choose(name, spellings) for name, spellings in found.items()}
        self.values = {name: given[spelling] for name, spelling in self.spellings.items()}
        for name, winner in self.spellings.items():
            for other in found[name] if len(found[name]) > 1 else ():
                if repr(given[other]) not in (repr(given[winner]), repr(defaults.get(other))):
                    message = f"{other}={given[other]!r} is ignored, since {winner}={given[winner]!r} comes first"
                    warnings.warn(f"{owner}: {message}", stacklevel=4)

    def take(self, name: str, default: Any = None) -> Any:
        return self.values.pop(name, default)

    def renamed(self, table: dict[str, tuple[str, Any]]) -> dict[str, Any]:
        """`table` gives our name and the original's default."""
        return {ours: self.take(name, default) for name, (ours, default) in table.items()}

    def look_up(self, name: str, value: Any, table: dict[Any, Any]) -> Any:
        if not isinstance(value, str) or value not in table:
            self.refuse(name, value, f"it takes {', '.join(table)}")
        return table[value]

    def refuse(self, name: str, value: Any, remark: str = "") -> NoReturn:
        raise ValueError(
            f"{self.owner} cannot honour {self.spellings.get(name, name)}={value!r}{'; ' * bool(remark)}{remark}"
        )

    def finish(self, without_effect: str, only: dict[str, tuple[Any, ...]]) -> None:
        """Parameters `without_effect` on the model may have any value, and those in `only` the listed ones."""
        for name, value in self.values.items():
            if name not in without_effect.split() and not any(np.array_equal(value, x) for x in only.get(name, ())):
                self.refuse(name, value, f"it takes only {only[name][0]!r}" if name in only else "")


def limit_shape(max_depth: int | None, max_leaves: int | None) -> dict[str, int | None]:
    """A limit below 1 is none, and so is one on the leaves that the depth keeps out of reach."""
    depth = max_depth if max_depth is not None and max_depth > 0 else None
    is_reachable = (
        max_leaves is not None and max_leaves > 0 and (depth is None or max_leaves < 2 ** min(int(depth), 64))
    )
    return {"max_depth": depth, "max_leaf_nodes": max_leaves if is_reachable else None}


def with_hessians_times(factor: float, parameters: dict[str, Any]) -> dict[str, Any]:
    """The parameters that give the trees which hessians so many times ours would give."""
    divided = {name: parameters[name] / factor for name in ("learning_rate", "reg_lambda", "min_child_weight")}
    divided["cat_l2"] = parameters.get("cat_l2", 0.0) / factor
    return parameters | divided | {name: parameters[name] * factor for name in ("gamma", "max_delta_step")}


def as_seed(seed: Any) -> Any:
    """The originals take negative seeds."""
    return int(seed) % 2**64 if isinstance(seed, int | np.integer) and seed < 0 else seed


def as_list(items: Any) -> list[Any]:
    return [] if items is None else list(items) if isinstance(items, list | tuple) else [items]
