"""Sets the fake registry's switches as each hosted registry is reported to behave.

A profile is an imitation, made from the service's documentation, its source or its users' reports. Where nothing is
known of a service, its profile behaves as Distribution does.

    with hosted("ecr") as registry:
        shop = Shop.make(folder, registry.write_location)
        resolver = Resolver(registry=registry.location, ...)
"""

import copy
import os
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.support.fake_registry import FakeRegistry, Rate, write_docker_config


def _per_minute(count):
    return Rate(count / 60, burst=count)


PROFILES = {
    # An expired password gets 403, PutImage is limited to 10 a second, and a push creates no repository.
    "ecr": {
        "auth": "basic",
        "expired_password_status": 403,
        "write_rate": Rate(10, burst=10),
        "repository_must_exist": True,
    },
    # Users report lag now and then, with no figure. Here it is always one second.
    "ghcr": {"tag_lag": 1, "blob_lag": 1, "request_rate": _per_minute(2000)},
    "docker-hub": {"hides_missing_repositories": True, "nested_names": False},
    "quay": {
        "hides_missing_repositories": True,
        "empty_anonymous_catalog": True,
        "page_size": 100,
        "request_rate": Rate(50, burst=50),
    },
    "harbor": {"referrers_api": True},
    "harbor-cosign": {"referrers_api": True, "only_signed": True},
    "google": {"request_rate": _per_minute(60_000)},
    # These are the figures of the Standard tier. Geo-replication is not imitated.
    "acr": {"request_rate": _per_minute(3000), "write_rate": _per_minute(500)},
    "jfrog-local": {},
    "jfrog-remote": {"may_push": False, "miss_cache_seconds": 1800, "tag_cache_seconds": 21_600},
    "jfrog-virtual": {"missing_tag_status": 403},
    "nexus-proxy": {"may_push": False, "miss_cache_seconds": 1440 * 60},
    "gitlab": {"subject_first": True, "media_types": r"application/vnd\.(oci|docker|dev\.sigstore)\..*"},
}


class Hosted(NamedTuple):
    """The two fakes are one, unless the profile is a cache that takes no writes."""

    fake: FakeRegistry  # Readers use this one.
    upstream: FakeRegistry  # Writers use this one.
    prefix: str

    @property
    def location(self):
        return f"{self.fake.url}/{self.prefix}"

    @property
    def write_location(self):
        return f"{self.upstream.url}/{self.prefix}"

    def log_in(self):
        """Writes the current passwords to the Docker configuration that the test's environment names."""
        logins = {fake.host: {"auth": fake.basic} for fake in (self.fake, self.upstream)}
        write_docker_config(Path(os.environ["DOCKER_CONFIG"]), auths=logins)


def apply_profile(fake, name, **changes):
    """Sets a profile's switches on a fake registry, and then `changes`."""
    for switch, value in {"auth": "token", **PROFILES[name], **changes}.items():
        owner = fake.store if switch in ("referrers_api", "immutable_tags") else fake
        assert hasattr(owner, switch), f"unknown switch {switch!r}"
        setattr(owner, switch, copy.copy(value))  # Each registry counts its own rate.


@contextmanager
def hosted(name, *, prefix="acme", products=("support-agent",), **changes):
    """Starts a registry with a profile and logs in. Where repositories must exist, it creates those of `products`."""
    with ExitStack() as stack:
        fake = upstream = stack.enter_context(FakeRegistry())
        apply_profile(fake, name, **changes)
        if not PROFILES[name].get("may_push", True):
            upstream = stack.enter_context(FakeRegistry(fake.store))
        if fake.repository_must_exist:
            fake.created.update(f"{prefix}/{product}" for product in products)
        registry = Hosted(fake, upstream, prefix)
        registry.log_in()
        yield registry
