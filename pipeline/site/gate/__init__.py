"""Whether a new model replaces the champion: the evidence, the rules and the promotion."""
