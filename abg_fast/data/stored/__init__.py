"""Features on disk: array files, one file a video or frame, and packs."""
