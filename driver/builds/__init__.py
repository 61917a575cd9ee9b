"""What a compile makes: machine code, weights and their cache."""
