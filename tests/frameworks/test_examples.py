"""Each example of examples/agents, on its real framework, sends the release and waits for a person before a refund."""

import json
import re
import shutil
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from tests.docs.walk import Desk
from tests.frameworks.agent_examples import (
    ANSWER,
    CONNECTING_LINES,
    EXAMPLES,
    QUESTION,
    VARIABLES,
    AgentsCatalog,
    Application,
    forking_runner,
    support_model,
)
from tests.support.loopback_model import LoopbackModel
from tests.support.worker import Worker, wait_until

pytestmark = pytest.mark.slow

REFUNDED = "Paid back 80 USD for A-17."
FORMS = {"chat": "openai", "responses": "openai-responses", "messages": "anthropic"}
# These shape no answer, so a caller may send them with these values.
TRANSPORT_FIELDS = {
    "stream": True,
    "stream_options": {"include_usage": True},
    "include": ["reasoning.encrypted_content"],
    "store": False,
}
HEADERS = {"Catalog-Variables": json.dumps(VARIABLES), "Catalog-Approves": "refund_order"}


@dataclass(frozen=True)
class Example:
    """An example's file, the API that it speaks, and replacements in its text."""

    name: str
    api: str
    uses_gateway: bool = False
    edits: tuple = ()

    @property
    def product(self):
        return "support-claude" if self.api == "messages" else "support"

    @property
    def source(self):
        source = (EXAMPLES / self.name).read_text()
        for pattern, replacement in self.edits:
            source, count = re.subn(pattern, replacement, source)
            assert count, f"{self.name} has no {pattern}"
        return source

    def edited(self, *edits, api=None):
        return Example(self.name, api or self.api, self.uses_gateway, self.edits + edits)

    def through_gateway(self):
        """The SDK gets a plain HTTP client, and the gateway's address from the environment."""
        edits = (
            (r"resolver\.http_client\(.*|resolver\.async_http_client\(.*", _plain_client),
            ("# Connect.", "import httpx2"),
        )
        return Example(self.name, self.api, True, self.edits + edits)


def _plain_client(match):
    return f"httpx2.{'AsyncClient' if 'async' in match[0] else 'Client'}(headers={HEADERS!r})"


OPENAI_AGENTS = Example("with_openai_agents.py", "responses")
PYDANTIC_AI = Example("with_pydantic_ai.py", "messages")
LANGGRAPH = Example("with_langgraph.py", "chat")
OPENAI = Example("with_openai.py", "chat")
ANTHROPIC = Example("with_anthropic.py", "messages")
VERCEL_AI = Example("with_vercel_ai.mts", "chat", uses_gateway=True)
AS_WRITTEN = {
    "openai-agents": OPENAI_AGENTS,
    "pydantic-ai": PYDANTIC_AI,
    "langgraph": LANGGRAPH,
    "openai": OPENAI,
    "anthropic": ANTHROPIC,
    "vercel-ai": VERCEL_AI,
}
PYDANTIC_AI_ON_RESPONSES = PYDANTIC_AI.edited(
    ("AnthropicModel", "OpenAIResponsesModel"),
    ("AnthropicProvider", "OpenAIProvider"),
    (r"\.anthropic ", ".openai "),
    ("claude-sonnet-4-6", "gpt-5"),
    ("support-claude", "support"),
    api="responses",
)
VARIANTS = {
    "openai-agents-gateway": OPENAI_AGENTS.through_gateway(),
    "pydantic-ai-gateway": PYDANTIC_AI.through_gateway(),
    "pydantic-ai-responses": PYDANTIC_AI_ON_RESPONSES,
    "langgraph-responses": LANGGRAPH.edited((r"ChatOpenAI\(", "ChatOpenAI(use_responses_api=True, "), api="responses"),
    "langgraph-anthropic-gateway": LANGGRAPH.edited(
        ("langchain_openai", "langchain_anthropic"),
        ("ChatOpenAI", "ChatAnthropic"),
        ("http_client=http_client", f"default_headers={HEADERS!r}"),
        ('"support"', '"support-claude"'),
        api="messages",
    ).through_gateway(),
    "openai-agents-chat": OPENAI_AGENTS.edited(
        ("# Connect.", 'import agents; agents.set_default_openai_api("chat_completions")'), api="chat"
    ),
    "vercel-ai-responses": VERCEL_AI.edited(
        (r"\.chat\(", "("), ("  model,", "  model, providerOptions: { openai: { store: false } },"), api="responses"
    ),
}


def each(examples):
    return pytest.mark.parametrize("example", examples.values(), ids=list(examples))


class Rig:
    """A catalog, a model, and for each product a gateway that starts when it is first needed."""

    def __init__(self, folder, stack):
        self.catalog = AgentsCatalog.make(folder / "catalog")
        self.catalog.env["CATALOG_STATE_DIR"] = str(folder / "state")
        self.runner = stack.enter_context(forking_runner())
        self.model = stack.enter_context(LoopbackModel())
        self._stack = stack
        self._gateways = {}

    def release(self, product):
        """Promotes a new prompt."""
        release = self.catalog.release(product, "Be kind.")
        self._wait_for_gateway(product)
        return release

    def roll_back_to(self, release):
        self.catalog("rollback", f"{release.product}/default:production", "--to", release.bundle_digest)
        self._wait_for_gateway(release.product)

    def install(self, example, folder, amounts=(80,)):
        self.model.reset()
        self.model.answer_with(support_model(amounts))
        url = f"{self._gateway(example.product).url}/v1" if example.uses_gateway else self.model.url
        return Application.install(folder, example.name, example.source, self.catalog, url, self.runner)

    def _gateway(self, product):
        if product not in self._gateways:
            options = ("--preload", f"{product}/default", "--upstream", self.model.url, "--ttl", "0.2")
            keys = {"OPENAI_API_KEY": "provider-key", "ANTHROPIC_API_KEY": "provider-key"}
            self._gateways[product] = self._stack.enter_context(Worker(self.catalog, *options, env=keys))
        return self._gateways[product]

    def _wait_for_gateway(self, product):
        if gateway := self._gateways.get(product):
            served = self.catalog.json("resolve", f"{product}/default:production")["bundle_digest"]
            query = {"product": product, "cell": "default"}
            wait_until(lambda: gateway.get("/v1/resolve", **query).json["bundle_digest"] == served)


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with ExitStack() as stack:
        rig = Rig(tmp_path_factory.mktemp("frameworks"), stack)
        # A gateway needs something to serve.
        rig.release("support")
        rig.release("support-claude")
        yield rig


def assert_sent_as_released(request, release):
    """The body is the release's own for this conversation, and the conversation has no mark of a release."""
    assert request.body["stream"] is True
    body = {name: value for name, value in request.body.items() if (name, value) not in TRANSPORT_FIELDS.items()}
    turns = body["input" if request.api == "responses" else "messages"]
    conversation = [turn for turn in turns if turn.get("role") != "system"]
    assert QUESTION in json.dumps(conversation[0])
    assert body == release.request(FORMS[request.api], conversation, variables=VARIABLES)
    assert release.bundle_digest[7:15] not in json.dumps(body)
    assert [name for name in request.headers if name.startswith("catalog")] == []


def assert_pauses(application):
    output = application.run(QUESTION)
    assert "Let me look." in output
    assert "Waiting for approval" in output
    assert "Paid back" not in output


def assert_refunds_once_and_answers(application):
    output = application.run("approve")
    assert output.count("Paid back") == output.count(REFUNDED) == 1
    assert f"Answer: {ANSWER['message']}" in output


@each(AS_WRITTEN)
def test_it_connects_in_three_lines_and_maps_no_setting(example):
    assert len(CONNECTING_LINES.search(example.source)[1].splitlines()) <= 3
    settings = r"release\.\w|temperature|instructions|system|ModelSettings|max_?(output_?)?tokens=(?!1\))"
    assert re.findall(settings, example.source.partition("\n")[2], re.IGNORECASE) == []


@each(AS_WRITTEN)
def test_a_refund_waits_for_approval_through_a_promotion_and_a_restart_and_a_rollback_stops_it(rig, example, tmp_path):
    earlier, first = rig.release(example.product), rig.release(example.product)
    application = rig.install(example, tmp_path / "approved")
    assert_pauses(application)
    still_waiting = application.copy_to(tmp_path / "rolled-back")

    second = rig.release(example.product)
    assert second.prompt_digest != first.prompt_digest
    assert_refunds_once_and_answers(application)
    assert [request.api for request in rig.model.requests] == [example.api] * 3
    for request in rig.model.requests:
        assert_sent_as_released(request, first)

    rig.roll_back_to(first)
    rig.roll_back_to(earlier)
    output = still_waiting.run("approve", fails=True)
    assert "AttemptEnded" in output or "attempt-ended" in output
    assert "Paid back" not in output
    assert len(rig.model.requests) == 3


@each(VARIANTS)
def test_the_same_holds_through_the_gateway_and_on_other_apis(rig, example, tmp_path):
    first = rig.release(example.product)
    application = rig.install(example, tmp_path / "application")
    assert_pauses(application)
    rig.release(example.product)
    assert_refunds_once_and_answers(application)
    assert [request.api for request in rig.model.requests] == [example.api] * 3
    for request in rig.model.requests:
        assert_sent_as_released(request, first)


@each({name: AS_WRITTEN[name] for name in ("openai-agents", "pydantic-ai", "langgraph", "vercel-ai")})
def test_of_two_parallel_refunds_the_small_one_needs_nobody_and_each_runs_once(rig, example, tmp_path):
    application = rig.install(example, tmp_path / "application", amounts=(20, 80))
    assert re.findall(r"Paid back \d+", application.run(QUESTION)) == ["Paid back 20"]
    assert_refunds_once_and_answers(application)


@pytest.mark.parametrize(
    ("example", "setting"),
    [
        (PYDANTIC_AI.edited((r"NativeOutput\(Answer\)", "Answer")), "NativeOutput"),
        (PYDANTIC_AI_ON_RESPONSES.edited((r"NativeOutput\(Answer\)", "Answer")).through_gateway(), "NativeOutput"),
        (LANGGRAPH.edited((r"ProviderStrategy\(Answer\)", "Answer")), "ProviderStrategy"),
    ],
    ids=["pydantic-ai", "pydantic-ai-responses-gateway", "langgraph"],
)
def test_a_synthetic_output_tool_gets_a_400_that_names_the_setting(rig, example, setting, tmp_path):
    output = rig.install(example, tmp_path / "application").run(QUESTION, fails=True)
    assert re.search(f"code: 400.*native structured output.*{setting}", output)
    assert rig.model.requests == []


def test_the_readme_works_as_written(tmp_path):
    with LoopbackModel() as model:
        model.answer_with(support_model([80]))
        desk = Desk.empty(tmp_path, model.origin)
        ignored = shutil.ignore_patterns("keys", ".catalog", "node_modules", "paused.*")
        shutil.copytree(EXAMPLES, desk.folder, ignore=ignored, dirs_exist_ok=True)
        assert desk.follow(EXAMPLES / "README.md").count(REFUNDED) == 1
