"""The verbs of `busctl`, grouped by what they are for."""
