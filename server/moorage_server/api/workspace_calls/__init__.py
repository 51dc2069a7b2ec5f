"""The Workspace service's handlers, by job."""
