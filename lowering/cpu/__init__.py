"""What is particular to CPUs: their vectors, schedules and matrix products."""
