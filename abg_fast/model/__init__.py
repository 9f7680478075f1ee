"""ABG, its baselines and their losses. Nothing here meets a kernel."""
