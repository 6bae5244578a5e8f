"""A typed report, as a model would pass it to the tool."""

UNCERTAINTY = {
    "subject": "Rounding",
    "decision": "Round each line.",
    "reason": "The requirement is silent.",
    "alternatives": [],
    "consequence": "Totals may be a cent off.",
    "impact": "low",
    "evidence": [{"class": "file", "ref": "cart.py"}],
}
