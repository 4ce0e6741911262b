"""States of sure-plus and combined that earlier releases saved. They keep their images."""

from typing import Any

from tta_lib.methods.base import Method, require
from tta_lib.methods.state import exported

MEMORY_VERSION = 3  # a state that does not say so has the memory of its own format, 1 or 2


class KeepsItsImages(Method):
    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"memory_version": MEMORY_VERSION}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        version = state.get("memory_version", state.get("format_version", 1))
        require(version in range(1, MEMORY_VERSION + 1), f"State format {version} is not known.")
        # Both earlier memories are migrated in the same way.
        super().load_state_dict(state | {"format_version": 1} if version == 2 else state)

    def from_format_1(self, memory: dict[str, Any]) -> dict[str, Any]:
        """All but the images starts afresh, and is fitted to them at the next one."""
        learner: Any = getattr(self, "stream", self)
        old = memory if learner is self else memory.get("stream", {})
        require("remembered" in old, "The state is not understood: it has no remembered images.")
        fresh = exported(type(learner)(self.text_features, self.logit_scale))
        wait = 0 if old.get("fit") else max(0, fresh["until_refit"] - len(old["remembered"]))
        fresh |= {"remembered": old["remembered"], "until_refit": wait}
        return fresh if learner is self else {"stream": fresh}
