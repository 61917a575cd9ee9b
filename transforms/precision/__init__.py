"""Products in narrow types: those of quantised models, and those that a caller asks for."""
