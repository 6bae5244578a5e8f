"""Each project's cap is shown as it applies. Field case 77."""

import json

import pytest


@pytest.mark.parametrize(
    ("team", "shop", "blog", "shown"),
    [
        (900, 900, 900, [(None, 900)]),
        (900, 900, 300, [("shop", 900), ("blog", 300)]),
        (900, 300, 5000, [("shop", 300), ("blog", 900)]),
        (0, 0, 300, [("blog", 300)]),
    ],
)
def test_usage_shows_each_projects_cap_as_it_applies(stopped, team, shop, blog, shown):
    world = stopped
    for folder, cap in ((world.project, shop), (world.root / "blog", blog)):
        (folder / ".mosaic").mkdir(parents=True, exist_ok=True)
        variables = {"projectVersion": 1, "vars": {"limits.tokensPerDay": cap}}
        (folder / ".mosaic" / "project.json").write_text(json.dumps(variables))
    with world.editing() as business:
        business["projects"]["blog"] = {"root": str(world.root / "blog")}
        business["vars"] |= {"limits.tokensPerDay": team, "limits.businessTokensPerDay": 7000}
    world.start_daemon()
    caps = world.desk.usage().caps
    assert [(cap.project, cap.limit) for cap in caps if cap.role == "coder"] == shown
    assert [(cap.project, cap.limit) for cap in caps if cap.role == "all"] == [(None, 7000)]
    assert ("acme/coder in blog" in world.busctl("usage").stdout) == (shown[0][0] is not None)
