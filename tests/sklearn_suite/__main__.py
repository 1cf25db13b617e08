"""`python -m tests.sklearn_suite [FILE ...] [PYTEST OPTIONS]`, such as `ridge -k loo`.

Only cases that call jaxlin's `fit`, `partial_fit` or functions count. The command fails
if one of them fails in a way that `differences.py` does not list.
"""

import itertools
import os
import sys
from pathlib import Path

import pytest
import sklearn

from tests.sklearn_suite.plugin import Judge

ROOT = Path(sklearn.__file__).parent
_LINEAR = (
    "base", "ridge", "coordinate_descent", "sparse_coordinate_descent", "logistic",
    "huber", "quantile", "sgd", "perceptron", "common",
)  # fmt: skip
FILES = {
    **{name: f"linear_model/tests/test_{name}.py" for name in _LINEAR},
    "glm": "linear_model/_glm/tests/test_glm.py",
    "svm": "svm/tests/test_svm.py",
    "bounds": "svm/tests/test_bounds.py",
    "sparse_svm": "svm/tests/test_sparse.py",
}


def main(arguments):
    names = list(itertools.takewhile(FILES.__contains__, arguments))
    paths = [str(ROOT / FILES[name]) for name in names or FILES]
    # This project's pytest settings, such as warnings as errors, are not theirs.
    isolated = ["-c", os.devnull, f"--rootdir={ROOT}", f"--confcutdir={ROOT}"]
    # Other traceback styles parse the long test files again for each failure.
    quiet = ["-q", "--tb=native", "--disable-warnings", "-p", "no:cacheprovider"]
    return pytest.main([*paths, *isolated, *quiet, *arguments[len(names) :]], [Judge()])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
