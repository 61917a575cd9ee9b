"""The ways to make a program: by hand, or from a framework's model."""
