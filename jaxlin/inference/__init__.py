"""Standard errors, tests and intervals for unpenalised fits."""

import sys

from jaxlin.inference import results
from jaxlin.inference.results import Summary
from jaxlin.inference.summarise import summary

# Stored summaries name their class by this module.
sys.modules["jaxlin.estimators.table"] = results

__all__ = ["Summary", "summary"]
