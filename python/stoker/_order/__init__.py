"""Which samples come when: ranks, samplers, seeds and the position."""
