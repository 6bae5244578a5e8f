"""Discord: the human's mail as direct messages, and decisions with a button for each option."""
