import pytest
from sklearn.base import clone


@pytest.fixture
def model(request):
    return clone(request.param)
