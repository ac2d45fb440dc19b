"""A key that is given where a path belongs is refused, and never printed."""

import base64

import pytest
import typer
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from catalogctl import Resolver
from catalogctl.cli.app import app
from catalogctl.cli.command_list import SUMMARIES
from catalogctl.model.errors import UsageError
from catalogctl.model.pasted_private_keys import holds_key_text
from tests.support.cli import Cli

PEM = (
    ec.generate_private_key(ec.SECP256R1())
    .private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    .decode()
)
FORMS = {
    "pem": PEM,
    "one line": PEM.replace("\n", "\\n"),
    "body": "".join(PEM.splitlines()[1:-1]),
    "base64": base64.b64encode(PEM.encode()).decode(),
}


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("catalog"), {"CATALOG_STATE_DIR": tmp_path_factory.mktemp("state")})
    cli("init")
    return cli


def assert_not_shown(key, text):
    assert [key[start : start + 16] for start in range(30, len(key) - 45) if key[start : start + 16] in text] == []


def path_options():
    for name in SUMMARIES:
        command = typer.main.get_command(app)
        for word in name.split():
            command = command.get_command(None, word)
        required = []
        for each in command.params:
            if each.required:
                required += [each.opts[0], "given"] if each.param_type_name == "option" else ["given"]
        for each in command.params:
            takes_path = each.metavar in ("FILE", "DIR", "PLACE", "REGISTRY") and each.param_type_name == "option"
            if takes_path and each.opts[0] != "--identity-token":
                yield [*name.split(), *required, each.opts[0]]


def test_no_option_that_takes_a_path_prints_a_key(cli):
    lines = list(path_options())
    assert len(lines) > 100
    for line in lines:
        outcome = cli(*line, PEM, code=2)
        assert "is the text of a key" in outcome.err, line
        assert_not_shown(PEM, outcome.out + outcome.err)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "variable", ["CATALOG_TRUST", "CATALOG_REGISTRY", "CATALOG_SIGSTORE_CONFIG", "CATALOG_STATE_DIR", "CATALOG_KEY"]
)
def test_no_variable_that_takes_a_path_prints_a_key(cli, variable, form):
    outcome = cli("renew", "assistant:production", "--json", env={variable: FORMS[form]}, code=None)
    assert outcome.code in (1, 2) and "key" in outcome.err
    assert_not_shown(FORMS[form], outcome.out + outcome.err)


@pytest.mark.parametrize(
    "arguments",
    [["lint", PEM], ["lint", "--", PEM], ["status", "--trust", *PEM.split()], ["verify", FORMS["body"]], [PEM]],
    ids=["as an option", "as a path", "split by the shell", "as a reference", "as the command"],
)
def test_a_stray_key_is_not_printed(cli, arguments):
    outcome = cli(*arguments, code=2)
    assert "is the text of a key" in outcome.err
    assert_not_shown(PEM, outcome.out + outcome.err)


def test_a_key_in_kubeconfig_is_not_printed(cli):
    outcome = cli("drift", "--cluster", env={"KUBECONFIG": PEM}, code=2)
    assert "KUBECONFIG is the text of a key" in outcome.err
    assert_not_shown(PEM, outcome.out + outcome.err)


@pytest.mark.parametrize("form", FORMS)
def test_a_key_in_docker_config_is_not_printed(cli, fake_registry, form):
    fake_registry.auth = "token"
    outcome = cli("list", "--registry", fake_registry.url, env={"DOCKER_CONFIG": FORMS[form]}, code=2)
    assert "DOCKER_CONFIG is the text of a key" in outcome.err
    assert_not_shown(FORMS[form], outcome.out + outcome.err)


def test_a_key_as_a_policys_trusted_root_is_not_printed(cli):
    policy = cli.cwd / "other.yaml"
    policy.write_text(f"{(cli.cwd / 'trust.yaml').read_text()}\ntrustedRoot: {FORMS['body']}\n")
    outcome = cli("list", "--trust", policy, code=1)
    assert "text of a key" in outcome.err
    assert_not_shown(FORMS["body"], outcome.out + outcome.err)


@pytest.mark.parametrize("form", FORMS)
def test_the_resolver_does_not_print_a_key(tmp_path, form):
    with pytest.raises(UsageError, match="is the text of a key") as raised:
        Resolver(tmp_path, trust=FORMS[form])
    assert_not_shown(FORMS[form], str(raised.value))
    assert raised.value.__context__ is None


@pytest.mark.parametrize("path", ["keys/ci.key", "/srv/MIGRATION/trust.yaml", "a/" * 200, f"sha256:{'a' * 64}"])
def test_paths_are_not_taken_for_keys(path):
    assert not holds_key_text(path)
