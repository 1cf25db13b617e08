"""The judge: how far some coefficients are from the optimum, whoever found them."""

from jaxlin.judge.verdict import Verdict, judge

__all__ = ["Verdict", "judge"]
