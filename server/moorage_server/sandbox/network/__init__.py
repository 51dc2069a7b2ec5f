"""The network of a sandbox that was granted one: a proxy in the server, over the channel to the guest."""
