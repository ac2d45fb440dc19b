"""Keys, envelopes and the artifacts that carry them, in the formats of cosign 3."""
