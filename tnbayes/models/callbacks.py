"""scikit-learn's callbacks. A fit's tasks form a tree: "fit", an "output" for each of `_fits`, and their steps."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from sklearn import get_config
from sklearn.callback import CallbackContext
from sklearn.utils.metadata_routing import process_routing

from tnbayes.fitting import Task


class Callbacks:
    """Those of a model, during one call of its `fit`."""

    def __init__(self, model: Any, X: Any, y: Any, sample_weight: Any, params: dict[str, Any]) -> None:
        self._model, self._data = model, {"estimator": model, "X": X, "y": y}
        self._are_set = hasattr(model, "_skl_callbacks")
        if get_config()["enable_metadata_routing"] and (params or self._are_set):
            self._metadata = process_routing(model, "fit", sample_weight=sample_weight, **params)["callback"]
        elif params:
            raise TypeError(
                f"fit got an unexpected keyword argument {next(iter(params))!r}. Metadata for callbacks need "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        else:
            self._metadata = model._get_manual_callback_params(sample_weight)

    @contextmanager
    def tasks(self, n_outputs: int, model_of: Callable[[Any], Any]) -> Iterator[list[Task]]:
        """A block around the fit, with each output's task. `model_of` makes a fitted model of a solver's result."""
        root = self._model._init_callback_context(max_subtasks=n_outputs)
        if not self._are_set:
            yield [Task()] * n_outputs
            return
        self.begin(root)
        # Outputs are fitted in turn, so a model of several is not whole before the end.
        yield [_Output(self, root, model_of if n_outputs == 1 else None) for _ in range(n_outputs)]
        self.end(root, dict)

    def begin(self, context: CallbackContext) -> None:
        context.call_on_fit_task_begin(**self._data, metadata=self._metadata["on_fit_task_begin"])

    def end(self, context: CallbackContext, attributes: Callable[[], dict | None] | None = None) -> bool:
        """Whether a callback asks to stop. `attributes` is called only if a hook takes `fitted_estimator`."""
        metadata = self._metadata["on_fit_task_end"]
        return context.call_on_fit_task_end(**self._data, metadata=metadata, reconstruction_attributes=attributes)


class _Output(Task):
    is_watched = True

    def __init__(self, callbacks: Callbacks, root: CallbackContext, model_of: Callable[[Any], Any] | None) -> None:
        self._callbacks, self._root, self._model_of = callbacks, root, model_of

    @contextmanager
    def loop(self, step_name: str, most_steps: int, fit: Callable[[], Any]) -> Iterator[None]:
        self._context = self._root.subcontext("output", max_subtasks=most_steps)
        self._step_name, self._fit = step_name, fit
        try:
            self._callbacks.begin(self._context)
            yield
            self._callbacks.end(self._context)
        finally:
            del self._fit  # it holds the solver's working memory

    @contextmanager
    def step(self) -> Iterator[None]:
        self._callbacks.begin(context := self._context.subcontext(self._step_name))
        yield
        self.is_stopped |= self._callbacks.end(context, self._attributes)

    def _attributes(self) -> dict[str, Any] | None:
        if self._model_of is None or (fit := self._fit()) is None:
            return None
        return vars(self._model_of(copy.deepcopy(fit)))  # the solver goes on changing its arrays
