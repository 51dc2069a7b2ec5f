"""Claims on capacity, and the reconciler that gives them machines."""
