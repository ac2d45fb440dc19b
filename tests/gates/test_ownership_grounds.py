from catalogctl.session.evidence import evidence_documents
from tests.gates.operators import REWORDED, SYSTEM, serve
from tests.support.world import PRODUCT


def test_the_signature_of_an_edit_is_shown_to_count(operated):
    serve(operated, SYSTEM, REWORDED)
    case = operated.reader().product(PRODUCT).view("production").scopes["us"].served.facts
    assert [item.not_counted for item in evidence_documents(operated.policy, case) if item.kind == "signature"] == [
        None
    ]
