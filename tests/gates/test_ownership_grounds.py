from catalogctl.session.evidence import evidence_documents
from tests.gates.test_ownership_bounds import REWORDED, SYSTEM, serve, world  # noqa: F401
from tests.support.world import PRODUCT


def test_the_signature_of_an_edit_is_shown_to_count(world):  # noqa: F811
    serve(world, SYSTEM, REWORDED)
    case = world.reader().product(PRODUCT).view("production").scopes["us"].served.facts
    assert [item.not_counted for item in evidence_documents(world.policy, case) if item.kind == "signature"] == [None]
