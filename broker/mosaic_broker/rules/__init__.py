"""What the bus does: plain functions of a transaction, a stamped caller and a payload."""
