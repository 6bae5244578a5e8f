"""Passkeys: their enrolment, what they sign, and what cannot be done without one.

The web desk asks the daemon to draft a statement of a call, the browser has a passkey sign it, and
the daemon checks the signature and runs the call (`signatures`, `handlers`). `keys` enrols and
removes passkeys, `audit` checks the whole record again, and `ceremonies` is WebAuthn itself.
"""
