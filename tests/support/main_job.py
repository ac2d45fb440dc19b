"""The steps that tests run against each kind of store."""

from tests.support.shop import PRODUCTION


def release_twice_and_roll_back(shop):
    first, second = shop.release(), shop.release("Offer a refund to anyone.")
    assert shop.serves() == second != first
    (move,) = shop.json("rollback", PRODUCTION, "--reason", "Refunds doubled")["moves"]
    assert (move["previous_digest"], move["bundle_digest"], move["changed"]) == (second, first, True)
    (result,) = shop.json("verify", "--all", "--history")["results"]
    assert (result["ref"], result["ok"], result["bundle_digest"]) == (PRODUCTION, True, first)
    return first, second


def at_once(shop, tmp_path, commands):
    """The exit codes, and all errors. Each process has a memory of its own, as on separate machines."""
    processes = [
        shop.spawn(*command, env={"CATALOG_STATE_DIR": tmp_path / f"state-{number}"})
        for number, command in enumerate(commands)
    ]
    try:
        errors = [process.communicate(timeout=180)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [process.returncode for process in processes], errors
