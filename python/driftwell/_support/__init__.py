"""What every part needs and no user sees: checks, resources, executors and the extension."""
