"""Tables of leases and execs."""
