def test_the_demo_tells_the_whole_story_and_touches_no_configuration(stopped):
    result = stopped.busctl("demo")
    assert result.returncode == 0, result.stdout + result.stderr
    for sign in (
        "DecisionRequired",
        "NotPermitted",
        "ApprovalSpent",
        "`source`",
        "record is whole",
    ):
        assert sign in result.stdout
    assert result.stdout.count('"status":"persisted"') == 3
    assert not stopped.places.data.exists()
