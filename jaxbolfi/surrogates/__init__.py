"""Models of the simulator's output that stand in for its likelihood."""

from jaxbolfi.surrogates.discrepancy import DiscrepancyGP
from jaxbolfi.surrogates.summaries import SummaryGP

__all__ = ["DiscrepancyGP", "SummaryGP"]
