"""Class files, and bringing labels onto one set of classes."""
