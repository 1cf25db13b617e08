"""The one matrix interface that every solver uses, and the storage behind it."""

from jaxlin.design.dense import Dense
from jaxlin.design.matrix import Design, Matrix
from jaxlin.design.resident import Resident
from jaxlin.design.sparse import Sparse

__all__ = ["Dense", "Design", "Matrix", "Resident", "Sparse"]
