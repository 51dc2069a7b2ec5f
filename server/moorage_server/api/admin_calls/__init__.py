"""The calls of AdminService, by subject."""
