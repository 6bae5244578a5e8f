"""Tasks, their work locks and their reviews."""
