import pytest

GATES = {"staging": {}, "canary": {"eval": True}, "production": {"eval": {"minScore": 0.5}}}


@pytest.fixture(autouse=True)
def _eval_gates(shop):
    shop.update("trust.yaml", labels=GATES)
