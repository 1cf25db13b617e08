"""A pytest plugin that swaps the classes and judges the cases that reach them."""

import collections
import functools
import sys
from unittest import mock

import pytest
import sklearn
import sklearn.linear_model
import sklearn.svm

import jaxlin
from tests.sklearn_suite.differences import TEXTBOOK, reason_for

OURS = {
    name: getattr(jaxlin, name)
    for name in jaxlin.linear_model.__all__ + jaxlin.svm.__all__
}
CLASSES = [kind for kind in OURS.values() if isinstance(kind, type)]


def swap(modules):
    """Put jaxlin's names in these modules. Returns the patches, to undo them with."""
    patches = [
        mock.patch.object(module, name, kind)
        for module in modules
        for name, kind in OURS.items()
        if name in vars(module)
    ]
    for patch in patches:
        patch.start()
    return patches


def lend_losses():
    """The GLM tests ask a model for its private loss object to find the true optimum."""

    def lend(original):
        def get_loss(self):
            family = {k: v for k, v in vars(self).items() if k in ("power", "link")}
            return original(**family)._get_loss()

        return get_loss

    for name in "PoissonRegressor", "GammaRegressor", "TweedieRegressor":
        OURS[name]._get_loss = lend(getattr(sklearn.linear_model, name))


class Judge:
    def __init__(self):
        self.reached = False
        self.counts = collections.defaultdict(collections.Counter)
        self.reasons = collections.Counter()

    def watch(self, method):
        @functools.wraps(method)
        def watched(*args, **kwargs):
            self.reached = True
            return method(*args, **kwargs)

        return watched

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self):
        for base in {base for kind in CLASSES for base in kind.__mro__}:
            for name in {"fit", "partial_fit"} & set(vars(base)):
                setattr(base, name, self.watch(vars(base)[name]))
        for name, function in OURS.items():
            if function not in CLASSES:
                OURS[name] = self.watch(function)
        lend_losses()
        swap([sklearn.linear_model, sklearn.svm])
        # Tests import from private modules too, but scikit-learn's own code needs the
        # originals back when it runs.
        prefixes = "sklearn.linear_model._", "sklearn.svm._"
        patches = swap([m for k, m in sys.modules.items() if k.startswith(prefixes)])
        try:
            return (yield)
        finally:
            for patch in patches:
                patch.stop()

    @pytest.fixture(autouse=True)
    def textbook_sgd(self, request, monkeypatch):
        if request.node.originalname.removeprefix("test_") in TEXTBOOK:
            for kind in jaxlin.SGDClassifier, jaxlin.SGDRegressor:
                monkeypatch.setitem(kind.__init__.__kwdefaults__, "precondition", False)
                monkeypatch.setitem(kind.__init__.__kwdefaults__, "batch_size", 1)

    def pytest_runtest_logstart(self):
        self.reached = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item, call):
        report = yield
        if report.skipped or (report.passed and call.when != "call"):
            return report
        reason = report.failed and reason_for(item.name, call.excinfo.value)
        if not self.reached:
            verdict = "not counted"
        elif report.passed:
            verdict = "passed"
        elif reason:
            verdict = "different"
            self.reasons[reason] += 1
        else:
            verdict = "failed"
        self.counts[item.path.stem][verdict] += 1
        if report.failed and verdict != "failed":
            report.outcome, report.wasxfail = "skipped", reason or "never reached fit"
        return report

    def pytest_terminal_summary(self, terminalreporter):
        write = terminalreporter.write_line
        terminalreporter.section("deliberate differences")
        for reason, count in self.reasons.most_common():
            write(f"{count:5}  {reason}")
        terminalreporter.section(f"cases of scikit-learn {sklearn.__version__}")
        columns = "passed", "different", "failed", "not counted"
        write(" " * 32 + "".join(f"{column:>12}" for column in columns))
        total = sum(self.counts.values(), collections.Counter())
        for name, counts in [*self.counts.items(), ("total", total)]:
            write(f"{name:32}" + "".join(f"{counts[column]:12}" for column in columns))
