"""Planning a study: its size, its power and the effect that it can detect."""
