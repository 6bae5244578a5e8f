"""Carries mail beyond the socket: notifications, and the delivery commands of roles."""
