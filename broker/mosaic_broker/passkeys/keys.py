"""Enrols and removes passkeys, and keeps `decisions.requireSignature` in force."""

from mosaic_broker.config.model import Business, Config
from mosaic_broker.mail import delivery
from mosaic_broker.passkeys import ceremonies, queries
from mosaic_broker.server import events, lookup
from mosaic_broker.server.callers import WEB, Actor, Human
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.errors import NotPermitted, SignatureRefused, SignatureRequired
from mosaic_schema.passkeys import Enrol, Invite, Passkey, Passkeys, Relax, RemovePasskey
from mosaic_schema.wire import BUS, HUMAN, Done, Nothing

INVITATION_MINUTES = 15


def require_for(tx: Ledger, by: Actor, action: str | None) -> None:
    """Before an approval of the human's."""
    if by.via != WEB and action in queries.required(tx).get(by.business.id, ()):
        raise SignatureRequired(
            f"Approving {action} needs a passkey (`decisions.requireSignature`). Do it in "
            "`busctl web`. Denying needs none."
        )


def listing(tx: Ledger, _: Human, __: Nothing) -> Passkeys:
    return Passkeys(queries.enrolled(tx), queries.required(tx))


def invite(tx: Ledger, human: Human, request: Invite) -> Done:
    _require_if_locked(tx, signed=bool(human.signature))
    events.write(tx, "passkey.invited", None, HUMAN, None, request.digest, {})
    events.human_input(tx, human, "admin", "invite", None, request.digest)
    return Done()


def enrol(tx: Ledger, human: Human, request: Enrol) -> Passkey:
    digest, keys = ceremonies.digest(request.token).hex(), queries.enrolled(tx)
    if (queries.invited_at(tx, digest) or "") < tx.later(-60 * INVITATION_MINUTES):
        raise SignatureRefused("That link is used or has expired. `busctl passkeys add` makes one.")
    vouched = any(key.fingerprint in queries.signers_of(tx, digest) for key in keys)
    _require_if_locked(tx, signed=vouched)
    key = ceremonies.enrolled(request, tx.now)
    if any(
        key.credential_id == old.credential_id or key.fingerprint == old.fingerprint for old in keys
    ):
        raise SignatureRefused("That passkey is enrolled already. Use it to log in.")
    fields = {name: getattr(key, name) for name in Passkey.__struct_fields__ if name != "at"}
    tx.append("passkeys", op="enrolled", invitation=digest, **fields)
    events.write(tx, "passkey.enrolled", None, HUMAN, None, key.fingerprint, {"name": key.name})
    return key


def remove(tx: Ledger, human: Human, request: RemovePasskey) -> Done:
    known = [key.fingerprint for key in queries.enrolled(tx)]
    named = [each for each in known if each.startswith(request.fingerprint.strip().lower() or "?")]
    fingerprint = lookup.only(named, request.fingerprint, "passkey", "`busctl passkeys list`")
    _require_if_locked(tx, signed=bool(human.signature))
    if len(known) == 1 and queries.required(tx):
        raise NotPermitted("That is the last passkey, and some actions need one. Enrol another.")
    _remove(tx, fingerprint)
    events.human_input(tx, human, "admin", "remove passkey", None, fingerprint)
    return Done()


def reset(tx: Ledger, config: Config) -> None:
    """For a lost key. Only a start of the daemon can do it, and it stays on the record."""
    events.write(tx, "passkey.reset", None, HUMAN, None, None, {})
    for key in queries.enrolled(tx):
        _remove(tx, key.fingerprint)
    for business in config.businesses.values():
        body = "Every passkey was removed, by `mosaic-busd --reset-passkeys`. Was that you?"
        delivery.notify(tx, Actor(business, BUS), HUMAN, "BLOCKED", body)


def take_in(tx: Ledger, config: Config) -> None:
    """What the files add counts at once. What they drop stays until `relax`."""
    for business, action in not_yet_in_force(tx, config):
        events.record(tx, Actor(business, BUS), "signature.required", action)


def not_yet_in_force(tx: Ledger, config: Config) -> list[tuple[Business, str]]:
    in_force = queries.required(tx)
    return [
        (business, action)
        for business in config.businesses.values()
        for action in business.settings.require_signature
        if action not in in_force.get(business.id, ())
    ]


def still_in_force(tx: Ledger, config: Config) -> list[str]:
    return [
        f"{action} has left `decisions.requireSignature` of {name}, and still needs a passkey. "
        "Confirm the change on the page Passkeys of `busctl web`."
        for name, actions in queries.required(tx).items()
        for action in actions
        if name in config.businesses and not _is_listed(config, name, action)
    ]


def relax(tx: Ledger, human: Human, request: Relax) -> Done:
    name = request.business or human.within(None).business.id
    if _is_listed(human.config, name, request.action):
        raise NotPermitted("Take it out of `decisions.requireSignature` and reload, first.")
    _require_if_locked(tx, signed=bool(human.signature))
    events.write(tx, "signature.relaxed", name, HUMAN, None, request.action, {})
    events.human_input(tx, human, "admin", "relax", name, f"{name}/{request.action}")
    return Done()


def _is_listed(config: Config, business: str, action: str) -> bool:
    found = config.businesses.get(business)
    return bool(found and action in found.settings.require_signature)


def _require_if_locked(tx: Ledger, *, signed: bool) -> None:
    """The first key has nothing that could sign for it."""
    if not signed and queries.required(tx) and queries.enrolled(tx):
        raise SignatureRequired(
            "With `decisions.requireSignature` set, this needs a passkey. Do it on the page "
            "Passkeys of `busctl web`. If every key is lost, see `mosaic-busd --help`."
        )


def _remove(tx: Ledger, fingerprint: str) -> None:
    tx.append("passkeys", op="removed", fingerprint=fingerprint)
    events.write(tx, "passkey.removed", None, HUMAN, None, fingerprint, {})
