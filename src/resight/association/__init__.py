"""Association of tracklets into identities."""
