"""IR as text: parsing, verifying, migrating, and its files."""
