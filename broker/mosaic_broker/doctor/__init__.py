"""What could keep the bus from working here, each finding with its fix."""
