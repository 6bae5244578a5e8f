"""What a run may reach through its proxy, and what it may spend there."""
