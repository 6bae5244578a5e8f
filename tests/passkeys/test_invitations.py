"""Why a link can no longer enrol a passkey."""

import pytest

from mosaic_broker.passkeys import keys
from mosaic_schema.errors import SignatureRefused
from mosaic_schema.passkeys import Invite

FIRST, SECOND = Invite("1" * 64), Invite("2" * 64)


def test_a_link_expires_and_inviting_its_token_again_does_not_renew_it(bare):
    keys.invite(bare.tx, bare.human, FIRST)
    bare.wait(14 * 60)
    keys.check_invitation(bare.tx, bare.human, FIRST)
    keys.invite(bare.tx, bare.human, FIRST)
    bare.wait(61)
    with pytest.raises(SignatureRefused, match=r"has expired.*`busctl passkeys add`"):
        keys.check_invitation(bare.tx, bare.human, FIRST)


def test_a_reset_ends_the_links_from_before_it(bare):
    keys.invite(bare.tx, bare.human, FIRST)
    keys.reset(bare.tx, bare.human.config)
    keys.invite(bare.tx, bare.human, SECOND)
    keys.check_invitation(bare.tx, bare.human, SECOND)
    with pytest.raises(SignatureRefused, match="has been reset"):
        keys.check_invitation(bare.tx, bare.human, FIRST)
