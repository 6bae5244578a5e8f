"""Sees that all open work has somebody to move it. No model is asked."""
