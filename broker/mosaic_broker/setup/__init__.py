"""From a project's folder to a working team."""
