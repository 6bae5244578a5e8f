"""Unedited contracts follow the version, and edited ones are kept."""

import tarfile
from pathlib import Path

from mosaic_broker.config import contracts
from mosaic_broker.config.editing import SHIPPED

RELEASED = Path(__file__).parents[1] / "formats" / "installation-6.tar.gz"
NAMES = sorted(str(path.relative_to(SHIPPED)) for path in SHIPPED.glob("*/*.md"))


def test_a_start_renews_the_unedited_and_the_doctor_names_the_others(stopped):
    folder = stopped.places.config
    with tarfile.open(RELEASED) as archive:
        for name in NAMES:
            member = next(each for each in archive if each.name.endswith(f"mosaic-dev/{name}"))
            text = archive.extractfile(member).read()
            (folder / name).write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    edited = (folder / "roles/pm.md").read_bytes() + b"Write in French.\n"
    (folder / "roles/pm.md").write_bytes(edited)
    findings = stopped.busctl("doctor", "--json").json["findings"]
    outdated, changed = (f["message"] for f in findings if f["check"] == "contracts")
    assert [name for name in NAMES if name not in outdated] == ["roles/pm.md"]
    assert "pm.md is edited" in changed

    stopped.start_daemon()
    assert "Nobody reads your plain text" in stopped.desk.plan("coder").prompt
    assert (folder / "roles/pm.md").read_bytes() == edited
    with (folder / "roles/coder.md").open("a") as added:
        added.write("Use tabs.\n")
    assert contracts.renew(folder) == []
    findings = stopped.busctl("doctor", "--json").json["findings"]
    found = {
        Path(f["message"].split()[0]).name: f["level"]
        for f in findings
        if f["check"] == "contracts"
    }
    assert found == {"pm.md": "warn", "coder.md": "info"}
