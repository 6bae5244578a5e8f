"""Enrols and removes passkeys, and keeps `decisions.requireSignature` in force."""

from mosaic_broker.config.model import Business, Config
from mosaic_broker.mail import delivery
from mosaic_broker.passkeys import ceremonies, queries
from mosaic_broker.server import events, lookup
from mosaic_broker.server.callers import WEB, Actor, Human
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.errors import InvalidParameter, NotPermitted, SignatureRefused, SignatureRequired
from mosaic_schema.passkeys import Enrol, Invite, Passkey, Passkeys, Relax, RemovePasskey
from mosaic_schema.wire import BUS, HUMAN, Done, Nothing

INVITATION_MINUTES = 15
IF_ALL_ARE_LOST = (
    "If no passkey can be used any more, stop the daemon, and start it once as "
    "`mosaic-busd --reset-passkeys`."
)


def require_for(tx: Ledger, by: Actor, action: str | None) -> None:
    """Refuses the human's approval of an action that needs a passkey, unless one has signed it."""
    if by.via != WEB and action in queries.required(tx).get(by.business.id, ()):
        raise SignatureRequired(
            f"Approving {action} needs a passkey (`decisions.requireSignature`). Do it in "
            "`busctl web`. Denying needs none."
        )


def listing(tx: Ledger, _: Human, __: Nothing) -> Passkeys:
    return Passkeys(queries.enrolled(tx), queries.required(tx), queries.removed(tx))


def invite(tx: Ledger, human: Human, request: Invite) -> Done:
    _require_if_locked(tx, human)
    events.write(tx, "passkey.invited", None, HUMAN, None, request.digest, {})
    events.human_input(tx, human, "admin", "invite", None, request.digest)
    return Done()


def check_invitation(tx: Ledger, _: Human, request: Invite) -> Done:
    """The desk asks this first, so that no device makes a key that would then be refused."""
    found, signers = queries.invitation(tx, request.digest), queries.signers_of(tx, request.digest)
    is_vouched = any(key.fingerprint in signers for key in queries.enrolled(tx))
    if not found:
        why = "This link is incomplete, or is for another desk."
    elif found.is_used:
        why = "This link has enrolled a passkey already. If that was on this device, log in."
    elif found.is_reset:
        why = "Every passkey has been reset since this link was made."
    elif signers and not is_vouched:
        why = "The passkey that made this link has been removed."
    elif found.at < tx.later(-60 * INVITATION_MINUTES):
        why = f"This link has expired: it was good for {INVITATION_MINUTES} minutes."
    elif _is_locked(tx) and not is_vouched:
        why = "No passkey has signed this link, and `decisions.requireSignature` now needs that."
    else:
        return Done()
    way = (
        "tap Enrol another on the page Passkeys" if _is_locked(tx) else "run `busctl passkeys add`"
    )
    raise SignatureRefused(f"{why} For a new link, {way}.")


def enrol(tx: Ledger, human: Human, request: Enrol) -> Passkey:
    digest, keys = ceremonies.digest(request.token).hex(), queries.enrolled(tx)
    check_invitation(tx, human, Invite(digest))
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
    origins = {key.fingerprint: key.origin for key in queries.enrolled(tx)}
    start = request.fingerprint.strip().lower()
    named = [each for each in origins if start and each.startswith(start)]
    fingerprint = lookup.only(named, request.fingerprint, "passkey", "`busctl passkeys list`")
    _require_if_locked(tx, human)
    # A key counts only at its own address. A signature shows which address is in use.
    in_use = origins.get(human.signature.passkey if human.signature else fingerprint)
    if [each for each in origins if origins[each] == in_use] == [fingerprint]:
        last = f"That is the last passkey for {in_use}"
        if _is_locked(tx):
            raise NotPermitted(f"{last}, and some actions need one. Enrol another first.")
        if not request.last:
            raise InvalidParameter(
                f"{last}. Without it nothing can be done at that desk, until "
                "`busctl passkeys add` has enrolled another.",
                parameter="last",
            )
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
    """A warning for each action that the files have dropped, and that still needs a passkey."""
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
    _require_if_locked(tx, human)
    events.write(tx, "signature.relaxed", name, HUMAN, None, request.action, {})
    events.human_input(tx, human, "admin", "relax", name, f"{name}/{request.action}")
    return Done()


def _is_listed(config: Config, business: str, action: str) -> bool:
    found = config.businesses.get(business)
    return bool(found and action in found.settings.require_signature)


def _is_locked(tx: Ledger) -> bool:
    """Whether a change to the passkeys needs a signature. Nothing could sign for the first one."""
    return bool(queries.required(tx) and queries.enrolled(tx))


def _require_if_locked(tx: Ledger, human: Human) -> None:
    if not human.signature and _is_locked(tx):
        raise SignatureRequired(
            "With `decisions.requireSignature` set, this needs a passkey. Do it on the page "
            f"Passkeys of `busctl web`. {IF_ALL_ARE_LOST}"
        )


def _remove(tx: Ledger, fingerprint: str) -> None:
    tx.append("passkeys", op="removed", fingerprint=fingerprint)
    events.write(tx, "passkey.removed", None, HUMAN, None, fingerprint, {})
