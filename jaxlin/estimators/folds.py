"""What the estimators that choose their own penalty share."""

from dataclasses import KW_ONLY
from typing import Any, Self

from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping

from jaxlin.backend import Array
from jaxlin.estimators.base import LinearModel
from jaxlin.estimators.inputs import traced_error, unmasked
from jaxlin.estimators.parameters import estimator
from jaxlin.estimators.training import Training
from jaxlin.estimators.validation import Curve, Trials
from jaxlin.progress import Tick
from jaxlin.runtime.fit import fitting


def routing_groups(owner: Any) -> MetadataRouter:
    router = MetadataRouter(owner=owner).add_self_request(owner)
    if hasattr(owner.cv, "split"):
        to_split = MethodMapping().add(caller="fit", callee="split")
        router.add(splitter=owner.cv, method_mapping=to_split)
    return router


@estimator
class CrossValidated(LinearModel):
    """Chooses among copies of a plain estimator, and takes on the best one's fit."""

    _: KW_ONLY
    cv: Any = None
    rule: str = "best"

    __metadata_request__fit = {"groups": UNUSED}  # the splitter asks for them

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        groups: Any = None,
    ) -> Self:
        """Choose the penalty, then fit all the rows. `groups` goes to the splitter."""
        if self._is_traced(X, y, sample_weight, offset):
            raise self._traced_error()
        groups = unmasked(groups, "groups")
        with self._drafting() as draft:
            training = draft._read(X, y, sample_weight, offset)._replace(groups=groups)
            draft._fit_models(training, [draft], lambda: None)
        return self

    def _traced_error(self) -> ValueError:
        name = type(self).__name__
        return traced_error(
            name, f"There, use jaxlin.sweep({name[:-2]}(), ...) and its score."
        )

    def _traced_fits(self, training: Training) -> Any:
        raise self._traced_error()

    def get_metadata_routing(self) -> MetadataRouter:
        """With metadata routing enabled, `groups` reaches a splitter that needs it."""
        return routing_groups(self)

    def _fit_models(self, training: Training, models: list[Self], tick: Tick) -> None:
        with fitting(training.data):
            for model in models:
                model._select(training)
                tick()

    def _select(self, training: Training) -> None:
        raise NotImplementedError

    def _plain(self, kind: type[LinearModel], **settings: Any) -> Any:
        """A `kind` with the parameters that it shares with this model."""
        shared = {
            name: getattr(self, name) for name in kind._table if name in self._table
        }
        # It is given the features and the offset, already taken apart.
        labels = {
            k: v for k, v in vars(self).items() if k in ("classes_", "_multilabel")
        }
        return kind(**shared | settings)._copy(**self._taken_apart(), **labels)

    def _choose(self, trials: Trials, strength: Array) -> int:
        self.n_nonzero_ = trials.n_nonzero
        return int(Curve.of(trials.scores).choose(self.rule, strength))

    def _adopt(self, training: Training, model: Any) -> None:
        """Fit `model` to all the rows, and take its fitted attributes."""
        model._fit_models(training, [model], lambda: None)
        self._take_fit(model)
