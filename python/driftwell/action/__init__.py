"""Active inference: agents that act on a world to make it match their model of it."""
