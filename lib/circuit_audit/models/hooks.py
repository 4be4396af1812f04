"""Forward hooks that are always removed."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torch import Tensor, nn


class Hooks(ExitStack):
    """Use as `with Hooks() as hooks`. A callback that returns a tensor replaces what it saw."""

    def before(self, module: nn.Module, callback: Callable[[Tensor], Tensor | None]) -> None:
        def hook(_: nn.Module, inputs: tuple[Any, ...]) -> Any:
            changed = callback(inputs[0])
            return None if changed is None else (changed, *inputs[1:])

        self.enter_context(module.register_forward_pre_hook(hook))

    def after(
        self, module: nn.Module, callback: Callable[[Tensor], Tensor | None], index: int = 0
    ) -> None:
        """`index` picks among the outputs of a module that returns several."""

        def hook(_: nn.Module, __: Any, output: Any) -> Any:
            if not isinstance(output, tuple):
                return callback(output)
            changed = callback(output[index])
            return None if changed is None else (*output[:index], changed, *output[index + 1 :])

        self.enter_context(module.register_forward_hook(hook))
