"""ASTP's trust infrastructure (§16): keys, signed seals, witnesses and time anchors."""
