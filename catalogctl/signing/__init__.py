"""Makes and reads signatures, keys and envelopes, in the formats of cosign 3."""
