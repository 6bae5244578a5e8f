"""What `setup` says to someone whose shell uses a cloud provider. Field case 67."""

import pytest

from mosaic_broker.launcher.harnesses import cloud_providers

BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1"}
SECRET = "dummy-secret"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


def advice(environ, **values):
    return cloud_providers.advice({"vars": values, "roles": {"coder": {}}}, environ)


@pytest.mark.parametrize(
    ("environ", "words"),
    [
        (BEDROCK, ["https://bedrock-runtime.eu-west-1.amazonaws.com", "AWS_REGION", "API key"]),
        (
            BEDROCK | {"AWS_ACCESS_KEY_ID": SECRET, "AWS_SECRET_ACCESS_KEY": SECRET},
            ['{"env": "AWS_SECRET_ACCESS_KEY"}', "network.allow", "the run can read"],
        ),
        (
            {"CLAUDE_CODE_USE_VERTEX": "true", "CLOUD_ML_REGION": "europe-west1"},
            ["https://europe-west1-aiplatform.googleapis.com/v1", "oauth2.", '"gcloud"'],
        ),
        (
            {"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_RESOURCE": "shop"},
            ["https://shop.services.ai.azure.com/anthropic", "CLAUDE_CODE_USE_FOUNDRY"],
        ),
        (BEDROCK | {"ANTHROPIC_BEDROCK_BASE_URL": f"https://me:{SECRET}@a.test"}, ["//a.test"]),
    ],
)
def test_it_names_each_setting_and_no_secret(environ, words):
    said = advice(environ)
    assert [word for word in words if word not in said] == []
    assert SECRET not in said


def test_a_profile_comes_with_its_file_and_a_list_keeps_what_it_had(home):
    (home / ".aws").mkdir()
    (home / ".aws/credentials").touch()
    said = advice(BEDROCK | {"AWS_PROFILE": "shop"}, **{"sandbox.env": ["GOPROXY"]})
    assert '["GOPROXY", "CLAUDE_CODE_USE_BEDROCK", "AWS_REGION", "AWS_PROFILE"]' in said
    assert f"{home}/.aws/credentials" in said


@pytest.mark.parametrize("environ", [{}, {"CLAUDE_CODE_USE_BEDROCK": "0"}, {"AWS_REGION": "x"}])
def test_a_shell_that_uses_none_gets_no_advice(environ):
    assert advice(environ) is advice(environ, harness="codex") is None


def test_the_other_harnesses_need_an_address_and_a_key():
    said = advice({"AZURE_OPENAI_API_KEY": SECRET}, harness="codex")
    assert ("`model.baseUrl`" in said, '{"env": "AZURE_OPENAI_API_KEY"}' in said) == (True, True)
