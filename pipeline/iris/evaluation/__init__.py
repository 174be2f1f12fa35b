"""Whether restoration improves recognition and invents no identity."""
