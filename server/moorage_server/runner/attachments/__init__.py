"""Users' files: into the workspace first, and to the model where it can take them."""
