"""Passkeys: their enrolment, what they sign, and what cannot be done without one."""
