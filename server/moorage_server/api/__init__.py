"""The gRPC edge: handlers convert, call and convert back."""
