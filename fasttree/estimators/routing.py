"""scikit-learn's metadata routing, without its base class."""

from __future__ import annotations

import inspect
from typing import Any, Self


class Routing:
    def get_metadata_routing(self) -> Any:
        """Which arguments beside X and y a scikit-learn meta-estimator should pass on."""
        from sklearn.utils import metadata_routing

        if "_metadata_request" in vars(self):  # scikit-learn's `clone` copies the attribute of this name
            return metadata_routing.get_routing_for_object(vars(self)["_metadata_request"])
        requests = metadata_routing.MetadataRequest(owner=type(self).__name__)
        for method in (name for name in ("fit", "score") if hasattr(self, name)):
            for name in list(inspect.signature(getattr(self, method)).parameters)[2:]:
                getattr(requests, method).add_request(param=name, alias=None)
        return requests

    def _set_request(self, method: str, aliases: dict[str, Any]) -> Self:
        requests = self.get_metadata_routing()
        for name, alias in aliases.items():
            if name not in list(inspect.signature(getattr(self, method)).parameters)[2:]:
                raise TypeError(f"{method} has no argument {name!r} to request")
            getattr(requests, method).add_request(param=name, alias=alias)
        vars(self)["_metadata_request"] = requests
        return self

    def set_fit_request(self, **aliases: bool | str | None) -> Self:
        return self._set_request("fit", aliases)

    def set_score_request(self, **aliases: bool | str | None) -> Self:
        return self._set_request("score", aliases)
