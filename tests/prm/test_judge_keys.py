"""What a judge's server is sent, and what its cache is tied to."""

import pytest
from helpers import phone_state
from stand_ins.chat import chat_server, completion, failure, verdict

from coach.recipe.loading import load_recipe
from prm import JudgeError, TerminalJudge
from rollout.credentials.references import resolve_references
from rollout.llm.connecting import pick_key

KEY = "sk-for-openai-alone"


def score(chat, **options):
    return TerminalJudge(base_url=chat.url, model="judge", retries=0, **options).judge(phone_state()).score


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("https://api.openai.com/v1", KEY),
        ("HTTPS://EU.api.openai.com:443/v1", KEY),
        ("http://api.openai.com/v1", ""),
        ("https://api.openai.com:8443/v1", ""),
        ("https://api.openai.com.judge.invalid/v1", ""),
        ("https://myapi.openai.com/v1", ""),
        ("https://judge.invalid/api.openai.com", ""),
        ("http://127.0.0.1:8080/v1", ""),
    ],
)
def test_openais_key_is_picked_only_for_openai(monkeypatch, url, key):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert pick_key(url, None) == key


def test_another_server_gets_nothing_from_the_environment_but_the_key_that_is_named(chat, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gateway: {KEY}\nAuthorization: Bearer {KEY}")
    monkeypatch.setenv("MINE", "for-this-server")
    score(chat, cache=False), score(chat, cache=False, api_key_env="MINE")
    assert [request["key"] for request in chat.requests] == ["Bearer none", "Bearer for-this-server"]
    assert KEY not in "".join(chat.headers)


def test_a_key_over_plain_http_goes_through_no_proxy_and_no_redirect(chat, monkeypatch):
    with chat_server() as other:
        monkeypatch.setenv("MINE", "for-this-server")
        monkeypatch.setenv("http_proxy", other.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        chat.script = [failure(307, Location=f"{other.url}/chat/completions")]
        with pytest.raises(JudgeError, match="redirects elsewhere"):
            score(chat, api_key_env="MINE")
        assert len(chat.requests) == 1 and not other.requests


def test_the_cache_holds_no_secret(chat, tmp_path):
    resolve_references("device", {"password": "seen-on-the-screen"})
    chat.script = [completion('{"reason": "It shows seen-on-the-screen", "verdict": "success"}')]
    assert score(chat) == 1
    (entry,) = (tmp_path / "judge-cache").rglob("*.json")
    assert "It shows (hidden)" in entry.read_text()


def test_a_verdict_is_reused_only_for_the_same_weights(chat, monkeypatch):
    def in_a_new_process(created, answer):
        monkeypatch.setattr("rollout.llm.endpoint._THIS_PROCESS", str(next(processes)))
        chat.models, chat.answer = [{"id": "judge", "created": created}], lambda request: verdict(answer)
        return score(chat)

    processes = iter(range(9))
    assert [in_a_new_process(100, "success"), in_a_new_process(100, "fail"), in_a_new_process(200, "fail")] == [1, 1, 0]
    assert [in_a_new_process(None, "success"), in_a_new_process(None, "fail")] == [1, 0]


def test_a_cached_verdict_earns_todays_reward(chat):
    chat.answer = lambda request: verdict("blocked_complete")
    assert [score(chat, rewards={"blocked_complete": 1}), score(chat)] == [1, 0] and len(chat.requests) == 1


def test_the_default_rewards_bring_no_warning_of_stalling():
    recipe = load_recipe("phone", ["algorithm.name=dense-ppo", "judge.name=llm"])
    assert not list(recipe.algorithm.warnings(recipe, 500))
